/// The C library runs the files in test/frozen: that of its ABI as it is, and those of earlier
/// releases once the build has migrated them. test/frozen/program.mlir is the source of all.
#include "ApiTesting.h"
#include "rushlight/Runtime/Abi.h"

using namespace rushlight;
using namespace rushlight::test;

namespace {
class Frozen : public testing::TestWithParam<std::string> {
protected:
  ~Frozen() override { rushlightProgramDestroy(program); }

  void SetUp() override {
#if !defined(__x86_64__)
    if (GetParam().starts_with(FROZEN_FOLDER))
      GTEST_SKIP() << "the frozen code is for x86-64";
#endif
    ASSERT_TRUE(ends(rushlightProgramLoad(GetParam().c_str(), &program)));
    ASSERT_TRUE(ends(rushlightProgramPrepare(program, 2)));
  }

  Array<float> call(const char *function, const std::vector<DLTensor> &inputs) {
    DLManagedTensor *result = nullptr;
    EXPECT_TRUE(
        ends(rushlightProgramCall(program, function, inputs.data(), inputs.size(), &result, 1)));
    return result ? Array<float>::take(result) : Array<float>{{0}};
  }

  RushlightProgram *program = nullptr;
};
using Floats = std::vector<float>;
} // namespace

TEST_P(Frozen, MultipliesByItsPackedWeight) {
  constexpr int64_t depth = 16, columns = 40;
  // The most rows are enough for two threads.
  for (int64_t rowCount : {1, 13, 2000}) {
    Array<float> rows{{rowCount, depth}}, expected{{rowCount, columns}};
    for (size_t index = 0; index < rows.elements.size(); ++index)
      rows.elements[index] = float(index % 11);
    for (int64_t row = 0; row < rowCount; ++row)
      for (int64_t column = 0; column < columns; ++column)
        for (int64_t step = 0; step < depth; ++step)
          expected.elements[row * columns + column] +=
              rows.elements[row * depth + step] * float((step + 2 * column) % 7 - 3);
    EXPECT_TRUE(call(nullptr, {rows.lend()}) == expected) << rowCount << " rows";
  }
}

TEST_P(Frozen, UsesLiteralsAndScalars) {
  Array<float> x{{3}, {1, 2, 3}};
  Array<double> factor{{}, {2}};
  EXPECT_EQ(call("scale", {x.lend(), factor.lend()}).elements, Floats({2, 40, 600}));
}

TEST_P(Frozen, KeepsState) {
  EXPECT_EQ(call("count", {}).elements, Floats({101}));
  EXPECT_EQ(call("count", {}).elements, Floats({102}));
}

TEST_P(Frozen, WritesAnArgumentUnlessAnIndexIsBad) {
  Array<float> table{{4}, {10, 20, 30, 40}};
  Array<int64_t> ids{{2}, {3, 0}};
  EXPECT_EQ(call("look_up", {table.lend(), ids.lend()}).elements, Floats({40, 10}));
  ids.elements[1] = 9;
  std::array inputs = {table.lend(), ids.lend()};
  DLManagedTensor *result = nullptr;
  EXPECT_TRUE(ends(rushlightProgramCall(program, "look_up", inputs.data(), 2, &result, 1),
                   RushlightFault, "index 9 is out of range"));
  EXPECT_EQ(table.elements, Floats({11, 21, 31, 41}));
}

TEST_P(Frozen, Loops) {
  Array<float> x{{3}, {8, 16, 8}};
  EXPECT_EQ(call("halve", {x.lend()}).elements, Floats({0.25, 0.5, 0.25}));
}

TEST_P(Frozen, FollowsItsSeed) {
  auto roll = [&](uint64_t seed) {
    EXPECT_TRUE(ends(rushlightProgramSetSeed(program, seed)));
    return call("roll", {}).elements;
  };
  EXPECT_EQ(roll(1), roll(1));
  EXPECT_NE(roll(1), roll(2));
}

INSTANTIATE_TEST_SUITE_P(ThisAbi, Frozen,
                         testing::Values(FROZEN_FOLDER "/abi" + std::to_string(abiVersion) +
                                         ".rush"));
INSTANTIATE_TEST_SUITE_P(Migrated, Frozen,
                         testing::Values(PROGRAM_FOLDER "/format1-migrated.rush"));

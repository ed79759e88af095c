#include "rushlight/Runtime/Random.h"

#include "Elements.h"
#include "Testing.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

using namespace rushlight;
using test::toVector;

static void expectMoments(const HostTensor &tensor, double mean, double deviation) {
  int64_t count = tensor.type.getElementCount();
  double sum = 0, squares = 0;
  for (int64_t index = 0; index < count; ++index) {
    double error = (tool::getFloat(tensor, index) - mean) / deviation;
    sum += error;
    squares += error * error;
  }
  EXPECT_NEAR(sum / count, 0, 0.02) << toString(tensor.type);
  EXPECT_NEAR(squares / count, 1, 0.02) << toString(tensor.type);
}

TEST(Random, FloatsAreScaledForTheirUse) {
  ThreadPool pool(2);
  RandomSource random(0, pool);
  for (DType dtype : {DType::F16, DType::BF16, DType::F32, DType::F64}) {
    expectMoments(random.makeInput(0, {dtype, {100001}}, {}, {}), 0, 1);
    expectMoments(random.makeWeight({.type = {dtype, {100001}}}), 1, 0.05);
    expectMoments(random.makeWeight({.type = {dtype, {1000, 25, 4}}}), 0, 0.1);
    expectMoments(random.makeWeight({.type = {dtype, {400, 300}}, .usage = {.fanIn = 400}}), 0,
                  0.05);
  }
}

TEST(Random, IndicesCoverTheirRangeAndNoMore) {
  ThreadPool pool(1);
  RandomSource random(0, pool);
  SymInt rows = SymInt::symbol("rows");
  auto getRange = [&](DType dtype, const Usage &usage) {
    HostTensor tensor = random.makeInput(0, {dtype, {5000}}, usage, {{rows, 7}});
    std::vector<int64_t> values;
    for (int64_t index = 0; index < 5000; ++index)
      values.push_back(tool::getInteger(tensor, index));
    return std::pair<int, int>(std::ranges::min(values), std::ranges::max(values));
  };
  EXPECT_EQ(getRange(DType::I64, {.indexBound = 2 * rows}), std::pair(0, 13));
  EXPECT_EQ(getRange(DType::I8, {.indexBound = 1000}), std::pair(0, 127));
  EXPECT_EQ(getRange(DType::I32, {}), std::pair(0, 1));
  EXPECT_EQ(getRange(DType::Bool, {}), std::pair(0, 1));
}

TEST(Random, ValuesDependOnlyOnSeedAndKey) {
  auto make = [](int threads, uint64_t seed, const std::string &key) {
    ThreadPool pool(threads);
    return toVector<float>(
        RandomSource(seed, pool).makeWeight({"", key, {DType::F32, {333, 333}}}));
  };
  EXPECT_EQ(make(1, 0, "a"), make(3, 0, "a"));
  EXPECT_NE(make(1, 0, "a"), make(1, 1, "a"));
  EXPECT_NE(make(1, 0, "a"), make(1, 0, "b"));
  // Users keep results of seeded runs, so the sequence must not change or depend on the machine.
  EXPECT_NEAR(make(1, 0, "a").back(), 0.0302518, 1e-7);
}

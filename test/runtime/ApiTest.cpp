/// The C API, through the shared library.
#include "ApiTesting.h"
#include "Scratch.h"

#include <atomic>
#include <sys/wait.h>
#include <thread>

using namespace rushlight::test;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static constexpr bool isSanitized = true;
#else
static constexpr bool isSanitized = false;
#endif

static constexpr int64_t depth = 64, columns = 96;

namespace {
/// Small whole numbers, so that sums are exact.
Array<float> makeMatrix(int64_t rows, int64_t width, int seed) {
  Array<float> matrix{{rows, width}};
  for (size_t index = 0; index < matrix.elements.size(); ++index)
    matrix.elements[index] = float(int((index * 7 + index / 5 + seed) % 9) - 4);
  return matrix;
}

class Api : public Scratch {
protected:
  ~Api() override { rushlightProgramDestroy(program); }

  void load(const char *name = "server") {
    std::string path = std::string(PROGRAM_FOLDER "/") + name + ".rush";
    ASSERT_TRUE(ends(rushlightProgramLoad(path.c_str(), &program)));
  }

  void prepare() {
    load();
    DLTensor tensor = weight.lend();
    ASSERT_TRUE(ends(rushlightProgramAddWeight(program, "weight", nullptr, &tensor)));
    ASSERT_TRUE(ends(rushlightProgramPrepare(program, 3)));
  }

  Array<float> getExpected(const Array<float> &rows) const {
    Array<float> result{{rows.sizes[0], columns}};
    for (int64_t row = 0; row < rows.sizes[0]; ++row)
      for (int64_t column = 0; column < columns; ++column) {
        float sum = 0;
        for (int64_t step = 0; step < depth; ++step)
          sum += rows.elements[row * depth + step] * weight.elements[step * columns + column];
        result.elements[row * columns + column] = std::max(sum, 0.0f);
      }
    return result;
  }

  bool gives(DLTensor input, const Array<float> &expected) const {
    DLManagedTensor *result = nullptr;
    return ends(rushlightProgramCall(program, nullptr, &input, 1, &result, 1)) &&
           Array<float>::take(result) == expected;
  }

  RushlightProgram *program = nullptr;
  Array<float> weight = makeMatrix(depth, columns, 0);
};
} // namespace

TEST_F(Api, DescribesFunctionsAndWeights) {
  load();
  size_t count = 0;
  const RushlightFunction *functions = rushlightProgramGetFunctions(program, &count);
  ASSERT_EQ(count, 4);
  const RushlightValue &rows = functions[0].inputs[0], &table = functions[1].inputs[1];
  EXPECT_STREQ(functions[0].name, "forward");
  EXPECT_STREQ(rows.name, "rows");
  EXPECT_EQ(std::vector(rows.sizes, rows.sizes + rows.rank), (std::vector<int64_t>{-1, depth}));
  EXPECT_EQ(functions[0].results[0].sizes[1], columns);
  EXPECT_TRUE(table.isWritten && !rows.isWritten);
  EXPECT_STREQ(table.type, "f32[4, 3]");
  EXPECT_EQ(functions[3].inputs[0].kind, RushlightNone);
  EXPECT_EQ(functions[3].results[0].kind, RushlightScalar);
  const RushlightValue *weights = rushlightProgramGetWeights(program, &count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(weights->name, "weight");
  EXPECT_EQ(weights->dtype.code, kDLFloat);
}

TEST_F(Api, TakesAnyStridesAndOffset) {
  prepare();
  Array<float> rows = makeMatrix(5, depth, 1), stored{{depth + 1, 5}};
  for (int64_t index = 0; index < 5 * depth; ++index)
    stored.elements[(1 + index % depth) * 5 + index / depth] = rows.elements[index];
  std::vector<int64_t> strides = {1, 5};
  DLTensor view = rows.lend();
  view.data = stored.elements.data();
  view.strides = strides.data();
  view.byte_offset = 5 * sizeof(float);
  EXPECT_TRUE(gives(view, getExpected(rows)));
  EXPECT_TRUE(gives(Array<float>{{0, depth}}.lend(), {{0, columns}}));
}

TEST_F(Api, PassesScalarsAndNone) {
  prepare();
  Array<int64_t> number{{}, {12}};
  std::array<DLTensor, 2> inputs = {DLTensor(), number.lend()};
  std::array<DLManagedTensor *, 2> results;
  ASSERT_TRUE(ends(rushlightProgramCall(program, "scalars", inputs.data(), 2, results.data(), 2)));
  // Results outlive their program.
  rushlightProgramDestroy(std::exchange(program, nullptr));
  EXPECT_EQ(Array<int64_t>::take(results[0]).elements[0], 144);
  EXPECT_EQ(results[1], nullptr);
}

TEST_F(Api, BadFilesAreErrors) {
  std::string whole = readFile(PROGRAM_FOLDER "/server.rush"), damaged = whole;
  damaged.back() ^= 1;
  auto open = [&](const std::string &path) { return rushlightProgramLoad(path.c_str(), &program); };
  EXPECT_TRUE(ends(open("absent\x1b.rush"), RushlightBadFile, "cannot read absent\\1B.rush"));
  EXPECT_TRUE(ends(open(writeFile("a", "func.func")), RushlightBadFile, "not a .rush file"));
  EXPECT_TRUE(ends(open(writeFile("b", damaged)), RushlightBadFile, "checksum"));
  for (size_t length = 8; length < whole.size(); length += 97)
    EXPECT_TRUE(ends(open(writeFile("c", whole.substr(0, length))), RushlightBadFile, "cut off"));
  EXPECT_TRUE(
      ends(open(FROZEN_FOLDER "/format1.rush"), RushlightIncompatible, "rushlight compile"));
  EXPECT_TRUE(ends(rushlightProgramLoad(nullptr, &program), RushlightInvalidArgument));
  EXPECT_EQ(program, nullptr);
}

TEST_F(Api, WeightsMayBeAddedAfterAFailure) {
  load();
  DLTensor tensor = weight.lend();
  DLManagedTensor *result = nullptr;
  EXPECT_TRUE(ends(rushlightProgramCall(program, nullptr, &tensor, 1, &result, 1),
                   RushlightInvalidArgument, "not prepared"));
  EXPECT_TRUE(
      ends(rushlightProgramPrepare(program, 0), RushlightBadFile, "'weight' (f32[64, 96])"));
  EXPECT_TRUE(ends(rushlightProgramAddWeightFile(program, "absent", nullptr), RushlightBadFile));
  Array<float> small{{2}};
  DLTensor wrong = small.lend();
  EXPECT_TRUE(ends(rushlightProgramAddWeight(program, "weight", nullptr, &wrong),
                   RushlightInvalidArgument, "is f32[2]"));
  EXPECT_TRUE(ends(rushlightProgramAddWeight(program, "weight", nullptr, &tensor)));
  EXPECT_TRUE(ends(rushlightProgramPrepare(program, -1), RushlightInvalidArgument, "threads"));
  EXPECT_TRUE(ends(rushlightProgramPrepare(program, 0)));
  EXPECT_TRUE(ends(rushlightProgramPrepare(program, 0), RushlightInvalidArgument, "already"));
  Array<float> rows = makeMatrix(3, depth, 2);
  EXPECT_TRUE(gives(rows.lend(), getExpected(rows)));
}

TEST_F(Api, ARefusedCallChangesNothing) {
  prepare();
  Array<int64_t> ids{{2}, {3, 0}};
  Array<float> table{{4, 3}}, zeros = table;
  auto call = [&](const auto &change) {
    std::array inputs = {ids.lend(), table.lend()};
    change(inputs[0], inputs[1]);
    DLManagedTensor *result = nullptr;
    RushlightError *error =
        rushlightProgramCall(program, "add_and_look_up", inputs.data(), 2, &result, 1);
    EXPECT_EQ(result, nullptr);
    return error;
  };
  std::vector<int64_t> huge = {INT64_MAX, INT64_MAX}, repeating = {0, 1};
  std::pair<std::function<void(DLTensor &, DLTensor &)>, const char *> changes[] = {
      {[](DLTensor &ids, DLTensor &) { ids.dtype.bits = 32; }, "the dtype differs"},
      {[](DLTensor &ids, DLTensor &) { ids.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor &ids, DLTensor &) { ids.ndim = -1; }, "rank of -1"},
      {[](DLTensor &ids, DLTensor &) { ids.data = nullptr; }, "no data"},
      {[](DLTensor &ids, DLTensor &) { ids.device.device_type = kDLCUDA; }, "CPU"},
      {[](DLTensor &ids, DLTensor &table) { ids.data = table.data; }, "overlaps"},
      {[](DLTensor &, DLTensor &table) { table.ndim = 1; }, "the rank is 1"},
      {[&](DLTensor &, DLTensor &table) { table.shape = huge.data(); }, "elements"},
      {[&](DLTensor &, DLTensor &table) { table.strides = huge.data(); }, "stride"},
      {[&](DLTensor &, DLTensor &table) { table.strides = repeating.data(); }, "share memory"}};
  for (const auto &[change, text] : changes)
    EXPECT_TRUE(ends(call(change), RushlightInvalidArgument, text));
  EXPECT_TRUE(ends(rushlightProgramCall(program, "other", nullptr, 0, nullptr, 0),
                   RushlightInvalidArgument, "forward, add_and_look_up"));
  EXPECT_TRUE(ends(rushlightProgramCall(program, "outer", nullptr, 0, nullptr, 0),
                   RushlightInvalidArgument, "1 input and 1 result"));
  EXPECT_EQ(table, zeros);

  ids.elements[1] = 4;
  EXPECT_TRUE(ends(call([](auto &, auto &) {}), RushlightFault, "input 1 may have been written"));
}

TEST_F(Api, WritesInputsInPlace) {
  prepare();
  Array<int64_t> ids{{1}, {2}};
  Array<float> table{{4, 3}}, wide{{4, 6}};
  std::vector<int64_t> everyOther = {6, 2};
  std::array inputs = {ids.lend(), table.lend()};
  inputs[1].data = wide.elements.data();
  inputs[1].strides = everyOther.data();
  DLManagedTensor *result = nullptr;
  ASSERT_TRUE(ends(rushlightProgramCall(program, "add_and_look_up", inputs.data(), 2, &result, 1)));
  EXPECT_EQ(Array<float>::take(result).elements, std::vector<float>(3, 1));
  for (size_t index = 0; index < wide.elements.size(); ++index)
    EXPECT_EQ(wide.elements[index], 1 - index % 2);
}

TEST_F(Api, SaysHowMuchMemoryACallNeeds) {
  prepare();
  Array<float> vector{{1'000'000}};
  DLTensor input = vector.lend();
  DLManagedTensor *result = nullptr;
  EXPECT_TRUE(ends(rushlightProgramCall(program, "outer", &input, 1, &result, 1),
                   RushlightOutOfMemory, "this call needs 4000000 MB"));
}

static int64_t getResidentBytes() {
  int64_t total = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST_F(Api, EightThreadsMakeTenThousandCallsInFlatMemory) {
  prepare();
  constexpr int threadCount = 8, callCount = 10'000, maxRows = 211;
  Array<float> all = makeMatrix(maxRows + threadCount, depth, 3), expected = getExpected(all);
  std::atomic<int> wrong = 0;
  auto run = [&](int calls) {
    std::vector<std::jthread> threads;
    for (int number = 0; number < threadCount; ++number)
      threads.emplace_back([&, number] {
        for (int call = 0; call < calls / threadCount; ++call) {
          std::array<int64_t, 2> sizes = {(call * 37 + number * 11) % maxRows, depth};
          DLTensor rows = all.lend();
          rows.shape = sizes.data();
          rows.byte_offset = number * depth * sizeof(float);
          auto first = expected.elements.begin() + number * columns;
          wrong += !gives(rows, {{sizes[0], columns}, {first, first + sizes[0] * columns}});
        }
      });
  };
  run(callCount / 4);
  int64_t settled = getResidentBytes();
  run(callCount);
  EXPECT_EQ(wrong, 0);
  // The results of these calls add up to 400 MB. Sanitizers hold on to what is freed.
  if (!isSanitized)
    EXPECT_LT(getResidentBytes() - settled, 4 << 20);
}

TEST_F(Api, CallsWithStateTakeTurns) {
  load("counter");
  Array<float> start{{}, {5}};
  DLTensor tensor = start.lend();
  ASSERT_TRUE(ends(rushlightProgramAddWeight(program, "count", nullptr, &tensor)));
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  auto count = [&] {
    DLManagedTensor *result = nullptr;
    EXPECT_TRUE(ends(rushlightProgramCall(program, nullptr, nullptr, 0, &result, 1)));
    return Array<float>::take(result).elements[0];
  };
  {
    std::vector<std::jthread> threads;
    for (int number = 0; number < 4; ++number)
      threads.emplace_back([&] {
        for (int call = 0; call < 250; ++call)
          count();
      });
  }
  EXPECT_EQ(count(), 1006);
  EXPECT_EQ(start.elements[0], 5);
}

TEST_F(Api, AChildWorksThatIsForkedAmidCalls) {
  if (isSanitized)
    GTEST_SKIP() << "the sanitizers' own locks do not survive a fork among threads";
  prepare();
  Array<float> rows = makeMatrix(90, depth, 4), expected = getExpected(rows);
  std::jthread caller([&](const std::stop_token &stop) {
    while (!stop.stop_requested())
      EXPECT_TRUE(gives(rows.lend(), expected));
  });
  for (int attempt = 0; attempt < 100; ++attempt) {
    pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(!gives(rows.lend(), expected));
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST_F(Api, RepeatsRandomNumbersFromASeed) {
  load("dice");
  EXPECT_TRUE(ends(rushlightProgramSetSeed(program, 1), RushlightInvalidArgument, "not prepared"));
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  auto roll = [&] {
    DLManagedTensor *result = nullptr;
    EXPECT_TRUE(ends(rushlightProgramCall(program, nullptr, nullptr, 0, &result, 1)));
    return Array<float>::take(result).elements;
  };
  EXPECT_TRUE(ends(rushlightProgramSetSeed(program, 1)));
  std::vector<float> first = roll();
  EXPECT_NE(roll(), first);
  EXPECT_TRUE(ends(rushlightProgramSetSeed(program, 1)));
  EXPECT_EQ(roll(), first);
}

#include "Inputs.h"

#include "Elements.h"
#include "Testing.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

using namespace rushlight;
using namespace rushlight::tool;

/// The types of the inputs, and the value of the last.
static std::string complete(const std::vector<std::string> &specs,
                            const std::vector<std::string> &sizes = {},
                            std::optional<uint64_t> seed = 0) {
  SymInt s0 = SymInt::symbol("s0", 2, 100), s1 = SymInt::symbol("s1", 6);
  Signature signature{"f",
                      {{.sizes = {2, 16 * s0}},
                       {.dtype = DType::I64, .sizes = {s0}},
                       {.kind = ValueKind::None},
                       {.kind = ValueKind::Scalar, .dtype = DType::I64, .value = s1}}};
  ThreadPool pool(1);
  std::vector<HostTensor> inputs = Inputs(specs, sizes, seed).bind(signature, pool);
  return format("{} {} {}", inputs[0].type, inputs[1].type, getInteger(inputs[3], 0));
}

TEST(Inputs, RandomOnesFollowTheSizesGiven) {
  EXPECT_EQ(complete({}), "f32[2, 64] i64[4] 6");
  EXPECT_EQ(complete({"1:3xi64=random", "3:9"}), "f32[2, 48] i64[3] 9");
  EXPECT_EQ(complete({}, {"0.1=80", "s1=7"}), "f32[2, 80] i64[5] 7");
}

TEST(Inputs, ImpossibleSizesAreErrors) {
  EXPECT_ERROR(complete({}, {"0.1=81"}), "16*s0, where s0 is an integer from 2 to 100");
  EXPECT_ERROR(complete({"1:3xi64"}, {"s0=5"}), "s0 is already 3");
  EXPECT_ERROR(complete({}, {"s9=5"}), "the symbols are s0, s1");
  EXPECT_ERROR(complete({}, {"5"}), "expected SYMBOL=N");
}

TEST(Inputs, AllThatAreMissingAreListed) {
  EXPECT_ERROR(complete({"1:3xi64"}, {}, std::nullopt),
               "--random-inputs\n  input 0: f32[2, 16*s0]\n  input 3: int");
}

TEST(Inputs, WrongKindsAreErrors) {
  EXPECT_ERROR(complete({"1"}), "a tensor needs its type");
  EXPECT_ERROR(complete({"2:f32=1"}), "input 2 of 'f' is None");
  EXPECT_ERROR(complete({"3:1.5"}), "input 3 of 'f' is int: '1.5' is not an integer");
  EXPECT_ERROR(complete({"4:1"}), "takes 4 inputs");
}

#include "Comparison.h"

#include "Testing.h"

using namespace rushlight;
using namespace rushlight::tool;

static HostTensor parse(const std::string &spec) {
  return parseValues("", {spec}).byNumber.at(0).tensor;
}

static std::string differ(const std::string &got, const std::string &want,
                          const Tolerances &tolerances = {}) {
  return findDifference(parse(got), parse(want), tolerances);
}

TEST(Comparison, FloatsMatchWithinTheirTolerance) {
  EXPECT_EQ(differ("4xf32=1.00005 1000.005 nan inf", "4xf32=1 1000 nan inf"), "");
  EXPECT_EQ(differ("bf16=1.008", "bf16=1"), "");
  EXPECT_NE(differ("f32=1.0002", "f32=1"), "");
  EXPECT_NE(differ("f32=1.00005", "f32=1", {.isExact = true}), "");
  EXPECT_NE(differ("f32=nan", "f32=1"), "");
  EXPECT_NE(differ("f32=1", "f32=inf"), "");
  EXPECT_NE(differ("cf64=1 2", "cf64=1 3"), "");
}

TEST(Comparison, IntegersAndTypesMatchExactly) {
  EXPECT_NE(differ("i64=9007199254740993", "i64=9007199254740992"), "");
  EXPECT_EQ(differ("2x3xi32=0 0 0 0 5 6", "2x3xi32"),
            "element [1, 1] is 5, but 0 is expected; 2 of 6 differ");
  EXPECT_EQ(differ("2xi32", "1x2xi32"), "the type is 2xi32, but 1x2xi32 is expected");
}

TEST(Comparison, EveryResultNeedsAnExpectedValue) {
  Signature signature{.results = {ValueKind::Tensor, ValueKind::None, ValueKind::Scalar}};
  Outcome outcome{signature, {}, {parse("2xf32=1"), {}, parse("i64=3")}};
  auto check = [&](const std::vector<std::string> &specs) {
    return listFailures(outcome, parseValues("", specs), {});
  };
  EXPECT_EQ(check({"2xf32=1", "(null)", "3"}), "");
  EXPECT_EQ(check({"(ignored)", "2:i32=3"}), "");
  EXPECT_TRUE(check({"2xf32=1"}).starts_with("[FAILED] result[2]: it has no expected value"));
  EXPECT_TRUE(check({"2xf32=1", "(null)", "3", "4"}).starts_with("[FAILED] result[3]"));
}

#include "rushlight/Runtime/Signature.h"

#include "Testing.h"

using namespace rushlight;

static const SymInt s0 = SymInt::symbol("s0", 2, 100), s1 = SymInt::symbol("s1");

static Signature takeShapes(const std::vector<Shape> &shapes) {
  Signature signature{"f"};
  for (const Shape &sizes : shapes)
    signature.inputs.push_back({.sizes = sizes});
  return signature;
}

static SymbolValues solve(const std::vector<Shape> &shapes,
                          const std::vector<std::vector<int64_t>> &given) {
  std::vector<HostTensor> inputs;
  for (const std::vector<int64_t> &sizes : given)
    inputs.push_back(HostTensor::allocate({DType::F32, sizes}));
  SymbolValues values;
  bindSymbols(takeShapes(shapes), inputs, values);
  return values;
}

TEST(Signature, ListsSymbolsInOrderOfAppearance) {
  EXPECT_EQ(takeShapes({{4, s1}, {s0 * s1}}).getSymbols(), (Shape{s1, s0}));
}

TEST(Signature, SolvesLinearSizesInAnyOrder) {
  SymbolValues values = solve({{s0 * s1}, {16 * s0 + 1}}, {{21}, {49}});
  EXPECT_EQ(values, (SymbolValues{{s0, 3}, {s1, 7}}));
  EXPECT_EQ(evaluate(floorDiv(s1, s0) + 1, values), 3);
}

TEST(Signature, BindsTheValueOfAnInt) {
  Signature signature{"f", {{.kind = ValueKind::Scalar, .dtype = DType::I64, .value = s1}}};
  SymbolValues values;
  bindSymbols(signature, {test::makeTensor<int64_t>({DType::I64}, {9})}, values);
  EXPECT_EQ(values.at(s1), 9);
}

TEST(Signature, SkipsInputsWithoutData) {
  SymbolValues values;
  bindSymbols(takeShapes({{s0}, {s1}}), {{}, HostTensor::allocate({DType::F32, {0}})}, values);
  EXPECT_EQ(values, (SymbolValues{{s1, 0}}));
}

TEST(Signature, NamesWhatDoesNotFit) {
  EXPECT_ERROR(solve({{2}}, {}), "'f' takes 1 input, but got 0");
  EXPECT_ERROR(solve({{2}}, {{2, 1}}), "the rank is 2 and must be 1");
  EXPECT_ERROR(solve({{2, 3}}, {{2, 4}}),
               "input 0 is f32[2, 4], but 'f' takes f32[2, 3]: dimension 1 is 4 and must be 3");
  EXPECT_ERROR(solve({{s0}}, {{1}}), "s0 is at least 2");
  EXPECT_ERROR(solve({{2 * s0}}, {{202}}), "s0 is at most 100");
  EXPECT_ERROR(solve({{16 * s0}}, {{40}}), "must be 16*s0 for an integer s0");
  EXPECT_ERROR(solve({{s0}, {2 * s0}}, {{3}, {8}}), "2*s0 (s0 = 3 from dimension 0 of input 0)");
  EXPECT_ERROR(solve({{s0 * s1}}, {{6}}), "do not determine");
  SymbolValues values;
  EXPECT_ERROR(bindSymbols(takeShapes({{}}), {HostTensor::allocate({DType::I32})}, values),
               "the dtype differs");
}

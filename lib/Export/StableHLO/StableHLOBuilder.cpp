#include "StableHLOBuilder.h"

#include "Common/SourceOps.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Support/Minifloats.h"
#include "rushlight/Trace/Trace.h"

#include "llvm/ADT/SetVector.h"

using namespace rushlight;
using namespace rushlight::exporter;
using mlir::DenseElementsAttr;
using mlir::RankedTensorType;

std::string exporter::spellList(llvm::ArrayRef<int64_t> integers) {
  return toString(integers.vec());
}

llvm::SmallVector<int64_t> exporter::listAxes(int64_t first, int64_t end) {
  return llvm::to_vector(llvm::seq(first, end));
}

std::string exporter::getStableHLOName(MapKind kind, DType dtype) {
  using enum MapKind;
  // clang-format off
  switch (kind) {
  case RoundEven:  return "round_nearest_even";
  case Exp:        return "exponential";
  case Expm1:      return "exponential_minus_one";
  case Log1p:      return "log_plus_one";
  case Sin:        return "sine";
  case Cos:        return "cosine";
  case Pow:        return "power";
  case Neg:        return "negate";
  case Sub:        return "subtract";
  case Mul:        return "multiply";
  case Div:        return "divide";
  case Rem:        return "remainder";
  case Min:        return dtype == DType::Bool ? "and" : "minimum";
  case Max:        return dtype == DType::Bool ? "or" : "maximum";
  case ShiftLeft:  return "shift_left";
  case ShiftRight: return dtype == DType::U8 ? "shift_right_logical" : "shift_right_arithmetic";
  default:         return toString(kind);
  }
  // clang-format on
}

Type StableHLOBuilder::getElementType(DType dtype) {
  if (dtype == DType::C32)
    refuse(location, "StableHLO has no complex numbers of half precision");
  return ForeignLowering::getElementType(dtype);
}

//===--- Integers -----------------------------------------------------------------------------===//

StableHLOBuilder::Tensor StableHLOBuilder::makeScalar(DType dtype, uint64_t bits) {
  auto type = TensorType::get(builder.getContext(), {}, dtype);
  return {makeLiteral(repeatElement(type, bits), type)->getResult(0), type};
}

Value StableHLOBuilder::makeVector(llvm::ArrayRef<SymInt> integers) {
  auto type = RankedTensorType::get({int64_t(integers.size())}, builder.getI64Type());
  if (areConstant(integers)) {
    auto values = getStaticSizes(integers, 0);
    return emit("constant", type, {},
                {{"value", DenseElementsAttr::get(type, llvm::ArrayRef(values))}});
  }
  if (integers.size() == 1)
    return emit("reshape", type, evaluate(integers[0]));
  Values parts = llvm::map_to_vector(integers, [&](SymInt one) { return makeVector(one); });
  return emit("concatenate", type, parts, {{"dimension", builder.getI64IntegerAttr(0)}});
}

Value StableHLOBuilder::compute(Arithmetic kind, Value lhs, Value rhs) {
  if (kind == Arithmetic::FloorDivide) {
    // `divide` rounds towards zero, so it is given a multiple of the divisor.
    Value shifted = apply("add", {apply("remainder", {lhs, rhs}), rhs});
    lhs = apply("subtract", {lhs, apply("remainder", {shifted, rhs})});
  }
  constexpr std::array names = {"add", "multiply", "divide", "minimum", "maximum"};
  return apply(names[size_t(kind)], {lhs, rhs});
}

Value StableHLOBuilder::compare(llvm::StringRef direction, Value lhs, Value rhs) {
  Type type = mlir::cast<RankedTensorType>(lhs.getType()).clone(builder.getI1Type());
  return emit(
      "compare", type, {lhs, rhs},
      {{"comparison_direction", spellAttribute("comparison_direction " + direction.str())}});
}

Value StableHLOBuilder::compare(Comparison kind, Value lhs, Value rhs) {
  return compare(std::array{"GE", "EQ", "NE"}[size_t(kind)], lhs, rhs);
}

Value StableHLOBuilder::getSize(Value tensor, int64_t axis) {
  return toInteger(emit("get_dimension_size", getScalarType(DType::I32), tensor,
                        {{"dimension", builder.getI64IntegerAttr(axis)}}));
}

/// Whether the value is a constant once the sizes of the arguments are.
static bool followsFromSizes(Value value) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    auto type = mlir::cast<RankedTensorType>(sources[next].getType());
    if (!op || op->getNumRegions() > 0 || type.getRank() > 0 ||
        !type.getElementType().isInteger() ||
        op->hasAttrOfType<mlir::DenseResourceElementsAttr>("value"))
      return false;
    if (op->getName().stripDialect() != "get_dimension_size")
      sources.insert_range(op->getOperands());
  }
  return true;
}

/// No op of StableHLO can fail. JAX's convention serves for the checks that can be decided when the
/// program is specialised to its sizes, which also decides those in a branch that is not taken.
void StableHLOBuilder::require(Value condition, llvm::StringRef message) {
  if (builder.getBlock() != &function.front() || !followsFromSizes(condition))
    return;
  std::string text = message.str();
  // Braces would stand for further operands.
  std::ranges::replace(text, '{', '(');
  std::ranges::replace(text, '}', ')');
  emitOp("custom_call", {}, condition,
         {{"call_target_name", builder.getStringAttr("shape_assertion")},
          {"error_message", builder.getStringAttr(text)},
          {"has_side_effect", builder.getBoolAttr(true)}});
}

//===--- Tensors ------------------------------------------------------------------------------===//

Value StableHLOBuilder::recast(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : emit("convert", type, tensor);
}

auto StableHLOBuilder::cast(Tensor input, DType to) -> Tensor {
  auto isNarrow = [](DType dtype) { return isHalf(dtype) || isFloat8(dtype); };
  auto step = [&](DType dtype) {
    TensorType type = input.type.with(dtype);
    input = {recast(input, convert(type)), type};
  };
  if (input.getDType() != to && (isNarrow(input.getDType()) || isNarrow(to)))
    step(DType::F32);
  if (isFloat(input.getDType()) && isInteger(to) && getByteSize(to) < 4)
    step(to == DType::U8 ? DType::I64 : DType::I32);
  step(to);
  return input;
}

Operation *StableHLOBuilder::makeLiteral(mlir::ElementsAttr data, TensorType) {
  // XLA reads no resource.
  if (auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data);
      resource && resource.getRawHandle().getBlob())
    data = DenseElementsAttr::getFromRawBuffer(resource.getType(), resource.getData());
  return emitOp("constant", data.getType(), {}, {{"value", data}});
}

Value StableHLOBuilder::loadState(core::StateOp state) {
  if (state.getName() != randomStateName)
    return ForeignLowering::loadState(state);
  // Each call draws its seed from the backend's generator.
  Value low = makeScalar(DType::F64, 0),
        high = makeScalar(DType::F64, encodeFloat(0x1p52, DType::F64));
  return toInteger(emit("rng", low.getType(), {low, high, makeVector({})},
                        {{"rng_distribution", spellAttribute("rng_distribution UNIFORM")}}));
}

//===--- Regions ------------------------------------------------------------------------------===//

void StableHLOBuilder::fillRegion(mlir::Region &region, mlir::TypeRange argumentTypes,
                                  BodyBuilder body) {
  mlir::OpBuilder::InsertionGuard guard(builder);
  llvm::SmallVector<mlir::Location> places(argumentTypes.size(), location);
  mlir::Block *block = builder.createBlock(&region, {}, argumentTypes, places);
  emitOp("return", {}, body(block->getArguments()));
}

auto StableHLOBuilder::makeCombining(llvm::StringRef name, Combiner combiner, TensorType type,
                                     ValueRange operands, Attributes attributes) -> Tensor {
  Operation *op = emitOp(name, convert(type), operands, attributes, /*regionCount=*/1);
  Type scalar = getScalarType(type.getDType());
  fillRegion(op->getRegion(0), {scalar, scalar}, [&](ValueRange pair) {
    return Values{combiner == Combiner::Replace
                      ? pair[1]
                      : apply(getStableHLOName(getMapKind(combiner), type.getDType()), pair)};
  });
  return {op->getResult(0), type};
}

ValueRange StableHLOBuilder::makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                                        BodyBuilder ifFalse) {
  Operation *op = emitOp("if", types, condition, {}, /*regionCount=*/2);
  fillRegion(op->getRegion(0), {}, ifTrue);
  fillRegion(op->getRegion(1), {}, ifFalse);
  return op->getResults();
}

ValueRange StableHLOBuilder::makeLoop(ValueRange initial,
                                      llvm::function_ref<Value(ValueRange)> goesOn,
                                      BodyBuilder body) {
  Operation *op = emitOp("while", initial.getTypes(), initial, {}, /*regionCount=*/2);
  fillRegion(op->getRegion(0), initial.getTypes(),
             [&](ValueRange carried) { return Values{goesOn(carried)}; });
  fillRegion(op->getRegion(1), initial.getTypes(), body);
  return op->getResults();
}

#include "TosaBuilder.h"

#include "Common/SourceOps.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Trace/Trace.h"

#include "llvm/ADT/SetVector.h"

using namespace rushlight;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using core::TensorType;

Type TosaBuilder::getElementType(DType dtype) {
  return ForeignLowering::getElementType(dtype == DType::U8 ? DType::I8 : dtype);
}

Operation *TosaBuilder::makeLiteral(mlir::ElementsAttr data, TensorType type) {
  return emitOp("const", convert(type), {}, {{"values", data}});
}

TosaBuilder::Tensor TosaBuilder::makeConstant(TensorType type, uint64_t bits) {
  return {makeLiteral(repeatElement(type, bits), type)->getResult(0), type};
}

TosaBuilder::Tensor TosaBuilder::apply(llvm::StringRef name, DType dtype,
                                       llvm::ArrayRef<Tensor> operands, Attributes attributes) {
  Shape sizes = operands.front().getShape();
  Values inputs;
  for (const Tensor &operand : operands) {
    for (auto [whole, size] : llvm::zip_equal(sizes, operand.type.getSizes()))
      whole = size == 1 ? whole : size;
    inputs.push_back(operand.value);
  }
  // A product has a shift, and a negation has two zero points.
  if (name == "mul" || name == "negate")
    inputs.append(name == "mul" ? 1 : 2,
                  makeConstant(getType(name == "mul" ? DType::I8 : dtype, {1}), 0).value);
  return makeTensor(name, getType(dtype, sizes), inputs, attributes);
}

TosaBuilder::Tensor TosaBuilder::cast(const Tensor &input, DType dtype) {
  TensorType type = input.type.with(dtype);
  if (convert(type) == input.value.getType())
    return {input.value, type};
  // Indices and sizes are i64 among the primitives, and so come here by way of it.
  Operation *source = input.value.getDefiningOp();
  if (input.getDType() == DType::I64 && source && source->getName().getStringRef() == "tosa.cast" &&
      source->getOperand(0).getType() == convert(type))
    return {source->getOperand(0), type};
  // These are the pairs that TOSA has no cast for. The step between loses nothing.
  DType from = input.getDType();
  auto isEither = [&](auto test) { return test(from) || test(dtype); };
  auto isOne = [&](DType wanted) { return from == wanted || dtype == wanted; };
  bool hasInteger = isEither(isIntegerOrBool),
       hasFloat = !isIntegerOrBool(from) || !isIntegerOrBool(dtype);
  if (!isOne(DType::I32) && (isOne(DType::I64) || (isOne(DType::Bool) && hasFloat)))
    return cast(cast(input, DType::I32), dtype);
  if (!isOne(DType::F32) && (!hasInteger || isEither(isMinifloat)))
    return cast(cast(input, DType::F32), dtype);
  return makeTensor("cast", type, input.value);
}

Value TosaBuilder::recast(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : emit("identity", type, tensor);
}

Value TosaBuilder::readArgument(Value argument, TensorType type) {
  argumentTypes[argument] = type;
  noteAxes({argument, type});
  return argument;
}

//===--- Numbers ------------------------------------------------------------------------------===//

Value TosaBuilder::makeInteger(int64_t value) {
  // Only the bounds of symbols lie outside i32 then, and comparisons with those stay true.
  if (integerType == DType::I32)
    value = std::clamp<int64_t>(value, -INT32_MAX, INT32_MAX);
  return makeConstant(getType(integerType, {}), value).value;
}

Value TosaBuilder::compute(Arithmetic kind, Value lhs, Value rhs) {
  auto call = [&](llvm::StringRef name, Value x, Value y) {
    TensorType type = getType(integerType, {});
    return apply(name, integerType, {{x, type}, {y, type}}).value;
  };
  constexpr std::array names = {"add", "mul", "intdiv", "minimum", "maximum"};
  Value result = call(names[size_t(kind)], lhs, rhs);
  if (kind != Arithmetic::FloorDivide)
    return result;
  // The quotient was truncated, so it is 1 too great if the remainder and the divisor differ in
  // sign.
  Value rest = call("sub", lhs, call("mul", result, rhs)), zero = makeInteger(0);
  Value sign = call("minimum", call("maximum", rhs, makeInteger(-1)), makeInteger(1));
  Value isExcessive = emit("greater", getScalarType(DType::Bool), {zero, call("mul", rest, sign)});
  return call("sub", result, toInteger(isExcessive));
}

Value TosaBuilder::compare(Comparison kind, Value lhs, Value rhs) {
  Type type = getScalarType(DType::Bool);
  Value result = emit(kind == Comparison::AtLeast ? "greater_equal" : "equal", type, {lhs, rhs});
  return kind == Comparison::Unequal ? emit("logical_not", type, result) : result;
}

Value TosaBuilder::toInteger(Value scalar) {
  bool isBool = scalar.getType() == getScalarType(DType::Bool);
  return cast({scalar, getType(isBool ? DType::Bool : DType::I64, {})}, integerType).value;
}

//===--- State --------------------------------------------------------------------------------===//

mlir::StringAttr TosaBuilder::declareVariable(core::StateOp state) {
  mlir::StringAttr &symbol = variables[state.getName()];
  if (symbol)
    return symbol;
  DType dtype = state.getType().getDType();
  if (!isByte(dtype) && dtype != DType::F16 && dtype != DType::F32)
    refuse(location,
           format("'{}' is written and lasts from call to call, but TOSA has no variables "
                  "of {}. weights=arguments makes it an argument and a result",
                  state.getName().str(), dtype));
  std::string name = format("state{}", variables.size() - 1);
  while (module.lookupSymbol(name))
    name += "_";
  symbol = builder.getStringAttr(name);
  mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(function);
  auto sizes = getStaticSizes(state.getType().getSizes(), 0);
  describeWeight(emitOp("variable", {}, {},
                        {{"sym_name", symbol},
                         {"var_shape", builder.getIndexTensorAttr(sizes)},
                         {"type", mlir::TypeAttr::get(getElementType(dtype))},
                         {"initial_value", getData(state.getInitial())}}),
                 state.getInitial());
  return symbol;
}

Value TosaBuilder::loadState(core::StateOp state) {
  if (state.getName() == randomStateName)
    return ForeignLowering::loadState(state);
  return emit("variable_read", convert(state.getType()), {}, {{"name", declareVariable(state)}});
}

void TosaBuilder::storeState(core::StateOp state, Value value) {
  emitOp("variable_write", {}, value, {{"name", declareVariable(state)}});
}

//===--- Control flow -------------------------------------------------------------------------===//

void TosaBuilder::fillRegion(mlir::Region &region, mlir::TypeRange types, BodyBuilder body) {
  mlir::OpBuilder::InsertionGuard guard(builder);
  size_t axisCount = axes.size();
  mlir::Block *block = builder.createBlock(
      &region, {}, types, llvm::SmallVector<mlir::Location>(types.size(), location));
  Operation *yield = emitOp("yield", {}, body(block->getArguments()));
  axes.erase(axes.begin() + ptrdiff_t(axisCount), axes.end());
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
    if (&op != yield && op.use_empty())
      op.erase();
}

ValueRange TosaBuilder::isolate(Operation *op, bool isLoop) {
  llvm::SetVector<Value> captured;
  for (mlir::Region &region : op->getRegions())
    // The regions of inner ops are isolated already.
    for (Operation &inner : region.front())
      for (mlir::OpOperand &use : inner.getOpOperands()) {
        Operation *source = use.get().getDefiningOp();
        if (use.get().getParentRegion() == &region)
          continue;
        // Weights and zero points must be seen to be constants.
        if (source && source->getName().getStringRef() == "tosa.const")
          use.set(mlir::OpBuilder(&inner).clone(*source)->getResult(0));
        else
          captured.insert(use.get());
      }
  Values operands(op->getOperands());
  llvm::append_range(operands, captured);
  Operation *whole =
      emitOp(isLoop ? "while_loop" : "cond_if",
             mlir::TypeRange(isLoop ? ValueRange(operands) : op->getResults()), operands, {}, 2);
  for (unsigned number = 0; number < 2; ++number) {
    mlir::Region &region = whole->getRegion(number);
    region.takeBody(op->getRegion(number));
    mlir::Block &block = region.front();
    for (Value value : captured) {
      Value argument = block.addArgument(value.getType(), location);
      value.replaceUsesWithIf(
          argument, [&](mlir::OpOperand &use) { return use.getOwner()->getBlock() == &block; });
      if (isLoop && number == 1)
        block.back().insertOperands(block.back().getNumOperands(), argument);
    }
  }
  ValueRange results = whole->getResults().take_front(op->getNumResults());
  op->erase();
  return results;
}

ValueRange TosaBuilder::makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                                   BodyBuilder ifFalse) {
  Operation *op = emitOp("cond_if", types, condition, {}, 2);
  fillRegion(op->getRegion(0), {}, ifTrue);
  fillRegion(op->getRegion(1), {}, ifFalse);
  return isolate(op, /*isLoop=*/false);
}

ValueRange TosaBuilder::makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                                 BodyBuilder body) {
  Operation *op = emitOp("while_loop", initial.getTypes(), initial, {}, 2);
  fillRegion(op->getRegion(0), initial.getTypes(),
             [&](ValueRange carried) { return Values{goesOn(carried)}; });
  fillRegion(op->getRegion(1), initial.getTypes(), body);
  return isolate(op, /*isLoop=*/true);
}

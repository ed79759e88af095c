/// Constants, literals, casts, copies and annotations of the Torch dialect.
#include "Interpreter.h"

namespace rushlight::trace {

using namespace torch;

static Value evaluateNumber(Interpreter &, ConstantNumberOp op) {
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(op.getValue()))
    return real.getValueAsDouble();
  return SymInt(mlir::cast<mlir::IntegerAttr>(op.getValue()).getValue().getSExtValue());
}

static void addConstants(Rules &rules) {
  rules.addOp<ConstantNoneOp>([](auto &, auto) { return ops::None(); });
  rules.addOp<ConstantDeviceOp>([](auto &, auto) { return ops::Device(); });
  rules.addOp<ConstantIntOp>([](auto &, auto op) { return SymInt(op.getValue()); });
  rules.addOp<ConstantBoolOp>([](auto &, auto op) { return SymBool(op.getValue()); });
  rules.addOp<ConstantFloatOp>([](auto &, auto op) { return op.getValue().convertToDouble(); });
  rules.addOp<ConstantStrOp>([](auto &, auto op) { return op.getValue().str(); });
  rules.addOp<ConstantNumberOp>(evaluateNumber);
  rules.addOp<NonValueTensorLiteralOp, ValueTensorLiteralOp>([](Interpreter &interpreter, auto op) {
    return evaluateLiteral(interpreter, op, op.getValue(), op.getValue().getType());
  });
}

static Value unwrapOptional(const Value &value) {
  const Maybe *maybe = findObject<Maybe>(value);
  if (!maybe)
    return value;
  ops::getGraph().check(maybe->isPresent, {"the value is None"});
  return maybe->value;
}

void addTorchRules(Rules &rules) {
  addConstants(rules);

  rules.addOp<DerefineOp, TensorStaticInfoCastOp>(
      [](Interpreter &interpreter, auto op) { return interpreter.get(op.getOperand()); });
  for (const char *name :
       {"prim.unchecked_cast", "aten._unwrap_optional", "prim.unchecked_unwrap_optional"})
    rules.addFunction(name, unwrapOptional);
  rules.addFunction("prim.Uninitialized", [] { return std::make_shared<Uninitialized>(); });

  rules.addOp<CopyToNonValueTensorOp, CopyToValueTensorOp>([](Interpreter &interpreter, auto op) {
    return callAten("aten.clone", {interpreter.get(op.getOperand())});
  });
  rules.addOp<OverwriteTensorContentsOp>([](Interpreter &interpreter, auto op) {
    callAten("aten.copy_", {interpreter.get(op.getOverwritten()), interpreter.get(op.getValue())});
  });

  // The symbolic shapes of arguments are read before the trace. All others follow from the ops.
  rules.addOp<SymbolicIntOp>([](auto &, auto) { return ops::None(); });
  rules.addOp<BindSymbolicShapeOp>([](auto &, auto) {});
}

} // namespace rushlight::trace

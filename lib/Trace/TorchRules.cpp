/// Constants, literals, casts, copies and annotations of the Torch dialect, and the ops that change
/// the sizes of a tensor.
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

/// Whether the op neither keeps a tensor anywhere nor takes one from there.
static bool handlesTensorsLocally(Interpreter &interpreter, Operation *op) {
  if (!op)
    return false;
  const Rule &rule = interpreter.moduleTrace.rules.find(op);
  return rule.definition || (rule.apply && rule.evaluate) ||
         mlir::isa<CopyToNonValueTensorOp, CopyToValueTensorOp, TensorStaticInfoCastOp>(op);
}

/// Makes each name of `old` stand for `replacement` from `op` on. A Tensor cannot change its sizes,
/// so all its names must be values of the block.
static Values rename(Interpreter &interpreter, Operation *op, const Tensor &old,
                     const Value &replacement) {
  auto rebind = [&](mlir::Value name) {
    Value held = interpreter.get(name);
    if (!holds<Tensor>(held) || !as<Tensor>(held).isSameAs(old))
      return;
    auto isLocal = [&](Operation *user) {
      Operation *outer = op->getBlock()->findAncestorOpInBlock(*user);
      return !outer->isBeforeInBlock(op) || handlesTensorsLocally(interpreter, user);
    };
    if (!handlesTensorsLocally(interpreter, name.getDefiningOp()) ||
        !llvm::all_of(name.getUsers(), isLocal))
      failAtLimit("changing the sizes of an argument, or of a tensor that is held elsewhere, is "
                  "not supported");
    interpreter.set(name, replacement);
  };
  if (!mlir::isa<FuncOp>(op->getParentOp()) || !op->getParentRegion()->hasOneBlock())
    failAtLimit("changing the sizes of a tensor in a branch or a loop is not supported");
  llvm::for_each(op->getBlock()->getArguments(), rebind);
  for (Operation &earlier : llvm::make_range(op->getBlock()->begin(), op->getIterator()))
    llvm::for_each(earlier.getResults(), rebind);
  return {replacement};
}

/// PyTorch resizes an `out` that has another number of elements.
static std::optional<Values> countIntoResized(Interpreter &interpreter, Operation *op,
                                              const Values &operands) {
  if (operands.size() != 4)
    return std::nullopt;
  auto out = as<Tensor>(operands[3]);
  auto range =
      as<Tensor>(callAten("aten.arange.start_step", {operands[0], operands[1], operands[2],
                                                     SymInt(ops::encodeDType(out.getDType()))}));
  if (out.getElementCount() != 0 && !eq(out.getElementCount(), range.getElementCount()).isFalse())
    return std::nullopt;
  return rename(interpreter, op, out, range);
}

/// Only an empty tensor can outgrow its storage, as the views of any other would have to follow.
static std::optional<Values> resizeInPlace(Interpreter &interpreter, Operation *op,
                                           const Values &operands) {
  if (operands.size() < 2)
    return std::nullopt;
  auto self = as<Tensor>(operands[0]);
  auto resized = as<Tensor>(callAten("aten.resize", operands));
  if (resized.getSizes() == self.getSizes())
    return std::nullopt;
  if (self.getElementCount() == 0 && !self.isView())
    return rename(interpreter, op, self, resized);
  return rename(
      interpreter, op, self,
      callAten("aten.as_strided", {self, operands[1], callAten("aten.stride", {resized})}));
}

static void addReshaping(Rules &rules) {
  for (std::string name :
       {"squeeze_", "squeeze_.dim", "squeeze_.dims", "t_", "transpose_", "unsqueeze_"}) {
    std::string view =
        name == "transpose_" ? "transpose.int" : std::string(name).erase(name.find('_'), 1);
    Rule &rule = rules.addVariadic("aten." + name, [view](const Values &operands) {
      return Values{callAten("aten." + view, operands)};
    });
    rule.evaluate = [&rule](Interpreter &interpreter, Operation *op) {
      Values operands = interpreter.get(op->getOperands()), results = rule.apply(operands);
      return rename(interpreter, op, as<Tensor>(operands.front()), results.front());
    };
  }
  rules.addSpecialCase("aten.arange.start_out", countIntoResized);
  rules.addSpecialCase("aten.resize_", resizeInPlace);
}

/// torch-mlir's pipeline turns `_embedding_bag` into this op, and passes on the -1 that stood for
/// no padding and is now the last row. Its results have types, unlike TorchScript's. A sum that
/// does pad shows it by listing the bags in its second result, which one of f64 always does.
static std::optional<Values> collectBagsWithoutPadding(Interpreter &, Operation *op,
                                                       const Values &operands) {
  auto bags =
      op->getNumResults() == 4 ? mlir::dyn_cast<TensorType>(op->getResult(1).getType()) : nullptr;
  if (!bags || !bags.getSizes() || operands.size() != 9 || !isSame(operands[8], SymInt(-1)))
    return std::nullopt;
  bool isFastSum =
      isSame(operands[4], SymInt(0)) && as<Tensor>(operands[0]).getDType() != DType::F64;
  if (isFastSum && !llvm::is_contained(*bags.getSizes(), 0))
    return std::nullopt;
  return ops::call(*ops::findDefinition("aten._embedding_bag"), operands);
}

void addTorchRules(Rules &rules) {
  addConstants(rules);
  addReshaping(rules);
  rules.addSpecialCase("aten.embedding_bag.padding_idx", collectBagsWithoutPadding);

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

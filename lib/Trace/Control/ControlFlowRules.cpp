/// Branches and loops, followed at compile time where they can be, and the ops that stop a program.
#include "RuntimeControl.h"

#include "rushlight/Support/Wording.h"

#include <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>

namespace rushlight::trace {

using namespace torch;

static constexpr llvm::StringLiteral raiseName = "prim.RaiseException";

static Operation *findRaise(Interpreter &interpreter, mlir::Block &block) {
  for (Operation &op : block)
    if (interpreter.moduleTrace.rules.find(&op).name == raiseName)
      return &op;
  return nullptr;
}

/// The branch that raises is never run, so its message is read from the text.
static ops::Message readMessage(Operation *raise) {
  Operation *text = raise->getNumOperands() ? raise->getOperand(0).getDefiningOp() : nullptr;
  if (mlir::isa_and_present<AtenFormatOp>(text) && text->getNumOperands() != 0)
    text = text->getOperand(0).getDefiningOp();
  auto constant = mlir::dyn_cast_if_present<ConstantStrOp>(text);
  return quote(constant ? constant.getValue() : "the program raises an exception");
}

static Values evaluateIf(Interpreter &interpreter, PrimIfOp op) {
  auto getBranch = [&](bool taken) -> mlir::Block & {
    return (taken ? op.getThenRegion() : op.getElseRegion()).front();
  };
  auto run = [&](bool taken) { return interpreter.run(getBranch(taken)); };
  auto condition = as<SymBool>(interpreter.get(op.getCondition()));
  if (condition.isTrue() || condition.isFalse())
    return run(condition.isTrue());
  for (bool taken : {true, false})
    if (Operation *raise = findRaise(interpreter, getBranch(taken))) {
      interpreter.graph.source = {raise->getLoc(), raiseName};
      interpreter.graph.check(taken ? !condition : condition, readMessage(raise));
      return run(!taken);
    }
  return evaluateBranch(interpreter, op, condition, run);
}

static Values evaluatePrimLoop(Interpreter &interpreter, PrimLoopOp op) {
  auto limit = as<SymInt>(interpreter.get(op.getMaxTripCount()));
  return evaluateLoop(
      interpreter, op, limit, interpreter.get(op.getOperands().drop_front()),
      [&](const Values &arguments) { return interpreter.run(op.getRegion().front(), arguments); });
}

static void require(const Value &condition, llvm::StringRef message) {
  Value number = holds<Tensor>(condition) ? callAten("aten.Bool.Tensor", {condition}) : condition;
  SymInt value = as<SymInt>(number);
  ops::getGraph().check(getNumberType(number) == DType::Bool ? SymBool::fromBit(value)
                                                             : ne(value, 0),
                        quote(message));
}

static void requireRange(const Value &number, const Value &least, const Value &most) {
  Range range = ops::anyInteger;
  if (!holds<ops::None>(least))
    range.min = std::clamp(as<int64_t>(least), range.min, range.max);
  if (!holds<ops::None>(most))
    range.max = std::clamp(as<int64_t>(most), range.min, range.max);
  // A number that is read here for the first time has these bounds from now on.
  const auto *runtime = std::get_if<RuntimeNumber>(&number);
  SymInt size = runtime && getNumberType(number) == DType::I64
                    ? ops::getGraph().readInteger(runtime->tensor.read(), range)
                    : as<SymInt>(number);
  if (!holds<ops::None>(least))
    ops::getGraph().check(size >= as<SymInt>(least),
                          {"{} is less than {}", {size, as<SymInt>(least)}});
  if (!holds<ops::None>(most))
    ops::getGraph().check(size <= as<SymInt>(most),
                          {"{} is more than {}", {size, as<SymInt>(most)}});
}

static Values raise(const Values &operands) {
  fail("the program raises an exception: {}",
       operands.empty() ? "" : as<std::string>(operands.front()));
}

static void reachCutOff(Interpreter &interpreter, CutOffOp op) {
  FuncOp function = op.getParentOp();
  std::string probe = suggestProbe(function);
  fail("the file is cut off in '{}', before {}{}", function.getName().str(),
       interpreter.probes.areWanted()
           ? format("all that {} names is computed", spellOption("--return", "returns="))
           : "it returns",
       probe.empty() ? "" : format("; the last tensor that it computes is {}", probe));
}

void addControlFlowRules(Rules &rules) {
  rules.addOp<PrimIfOp>(evaluateIf);
  rules.addOp<PrimLoopOp>(evaluatePrimLoop);
  rules.addOp<ShapeCalculateOp, DtypeCalculateOp>(
      [](Interpreter &interpreter, auto op) { return interpreter.run(op.getBody().front()); });
  rules.addOp<RuntimeAssertOp>([](Interpreter &interpreter, auto op) {
    require(interpreter.get(op.getCondition()), op.getMessage());
  });
  rules.addOp<mlir::cf::AssertOp>([](Interpreter &interpreter, auto op) {
    require(interpreter.get(op.getArg()), op.getMsg());
  });
  for (const char *name : {"aten._assert_scalar", "aten._assert_async.msg"})
    rules.addFunction(name, [](const Value &condition, const std::string &message) {
      require(condition, message);
    });
  rules.addFunction("aten.sym_constrain_range", requireRange);
  rules.addFunction("aten.sym_constrain_range_for_size",
                    [](const Value &number, const Value &least, const Value &most) {
                      requireRange(number, holds<ops::None>(least) ? SymInt(0) : least, most);
                    });
  rules.addFunction("aten._assert_async",
                    [](const Value &condition) { require(condition, "an assertion fails"); });
  rules.addVariadic(raiseName, raise);
  rules.addOp<CutOffOp>(reachCutOff);
}

} // namespace rushlight::trace

/// Branches and loops, followed at compile time where they can be, and the ops that stop a program.
#include "RuntimeControl.h"

#include "rushlight/Support/Wording.h"

#include <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>

namespace rushlight::trace {

using namespace torch;

/// A longer loop is left to run time, even if its trips are known.
static constexpr int64_t maxUnrolledTrips = 1024;
/// On a loop of which no trip is to be unrolled.
static constexpr llvm::StringLiteral rolledAttrName = "rushlight.rolled";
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
  auto condition = as<SymBool>(interpreter.get(op.getCondition()));
  if (condition.isTrue() || condition.isFalse())
    return interpreter.run(getBranch(op, condition.isTrue()));
  for (bool taken : {true, false})
    if (Operation *raise = findRaise(interpreter, getBranch(op, taken))) {
      interpreter.graph.source = {raise->getLoc(), raiseName};
      interpreter.graph.check(taken ? !condition : condition, readMessage(raise));
      return interpreter.run(getBranch(op, !taken));
    }
  return traceBranch(interpreter, op, condition);
}

static Values evaluateLoop(Interpreter &interpreter, PrimLoopOp op) {
  auto limit = as<SymInt>(interpreter.get(op.getMaxTripCount()));
  // A `while` has the greatest int for a limit, and may yet end soon.
  bool isLong = limit.isConstant() && (limit > maxUnrolledTrips && limit <= maxSize).isTrue();
  // The first trip is unrolled whatever the limit, as it often settles ranks and dtypes.
  int64_t unrolledTrips = isLong || !limit.isConstant() ? 1 : maxUnrolledTrips;
  if (op->hasAttr(rolledAttrName) && limit != 1)
    unrolledTrips = 0;
  // These are the condition and then the carried values. The body takes the number of the trip in
  // the condition's place.
  Values values = interpreter.get(op.getOperands().drop_front());
  for (int64_t trip = 0;; ++trip) {
    SymBool runs = trip < limit;
    if (!runs.isFalse())
      runs = runs && as<SymBool>(values.front());
    if (runs.isFalse())
      return {values.begin() + 1, values.end()};
    if (!runs.isTrue() || trip == unrolledTrips)
      return traceLoop(interpreter, op, trip, limit, std::move(values));
    values.front() = SymInt(trip);
    values = interpreter.run(op.getRegion().front(), values);
    if (values.empty())
      fail("the body gives no condition");
  }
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
  rules.addOp<PrimLoopOp>(evaluateLoop);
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

/// Branches and loops, which are followed at compile time, and the ops that stop a program.
#include "Interpreter.h"

#include <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>

namespace rushlight::trace {

using namespace torch;

static constexpr int64_t maxTrips = 100'000;
static constexpr llvm::StringLiteral raiseName = "prim.RaiseException";

static bool decide(const Value &condition, std::string_view construct) {
  if (holds<RuntimeNumber>(condition))
    fail("a {} that depends on the data in a tensor is not supported yet", construct);
  SymBool known = as<SymBool>(condition);
  if (!known.isTrue() && !known.isFalse())
    fail("a {} that depends on run-time values ({}) is not supported yet", construct,
         join(known.asInt().getSymbols(), ", "));
  return known.isTrue();
}

/// The program's own words, whose braces are no placeholders of ours.
static ops::Message quote(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> pieces;
  text.split(pieces, "{}");
  return {llvm::join(pieces, "...")};
}

static Operation *findRaise(Interpreter &interpreter, mlir::Block &block) {
  for (Operation &op : block)
    if (interpreter.session.rules.find(&op).name == raiseName)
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
  Value condition = interpreter.get(op.getCondition());
  auto getBranch = [&](bool taken) -> mlir::Block & { return op->getRegion(!taken).front(); };
  if (holds<SymBool>(condition) && !as<SymInt>(condition).isConstant()) {
    for (bool taken : {true, false}) {
      Operation *raise = findRaise(interpreter, getBranch(taken));
      if (!raise)
        continue;
      interpreter.graph.source = {raise->getLoc(), raiseName};
      interpreter.graph.check(taken ? !as<SymBool>(condition) : as<SymBool>(condition),
                              readMessage(raise));
      return interpreter.run(getBranch(!taken));
    }
  }
  return interpreter.run(getBranch(decide(condition, "branch")));
}

static Values evaluateLoop(Interpreter &interpreter, PrimLoopOp op) {
  Value limit = interpreter.get(op.getMaxTripCount());
  // The condition, then the carried values. The trip number takes the condition's place.
  Values values = interpreter.get(op.getOperands().drop_front());
  for (int64_t trip = 0;; ++trip) {
    bool isStopped = holds<SymBool>(values.front()) && as<SymBool>(values.front()).isFalse();
    if (isStopped ||
        !decide(holds<RuntimeNumber>(limit) ? limit : trip < as<SymInt>(limit), "loop") ||
        !decide(values.front(), "loop"))
      return {values.begin() + 1, values.end()};
    if (trip == maxTrips)
      fail("the loop runs more than {} times, which is the limit for unrolling", maxTrips);
    values.front() = SymInt(trip);
    values = interpreter.run(op.getRegion().front(), values);
    if (values.empty())
      fail("the body gives no condition");
  }
}

static void require(const Value &condition, llvm::StringRef message) {
  if (holds<RuntimeNumber>(condition) || holds<Tensor>(condition))
    fail("an assertion on the data in a tensor is not supported yet");
  ops::getGraph().check(holds<SymBool>(condition) ? as<SymBool>(condition)
                                                  : ne(as<SymInt>(condition), 0),
                        quote(message));
}

static void requireRange(SymInt size, const Value &least, const Value &most) {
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
       interpreter.probes.areWanted() ? "all that --return names is computed" : "it returns",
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
  rules.addFunction("aten._assert_scalar", [](const Value &condition, const std::string &message) {
    require(condition, message);
  });
  rules.addFunction("aten.sym_constrain_range", requireRange);
  rules.addFunction("aten.sym_constrain_range_for_size", requireRange);
  rules.addVariadic(raiseName, raise);
  rules.addOp<CutOffOp>(reachCutOff);
}

} // namespace rushlight::trace

#include "Interpreter.h"

#include "Recording.h"

#include <llvm/Support/SaveAndRestore.h>

namespace rushlight::trace {

static constexpr int64_t maxDepth = 500;
static constexpr int64_t maxSteps = 5'000'000;
static constexpr size_t maxCallNotes = 8;

class Interpreter::FrameScope {
public:
  FrameScope(Interpreter &interpreter, FuncOp function = {}) : frames(interpreter.frames) {
    Frame &frame = frames.emplace_back();
    frame.function = function;
    frame.caller = interpreter.currentOp;
  }
  ~FrameScope() { frames.pop_back(); }

private:
  std::deque<Frame> &frames;
};

static void checkDepth(int64_t depth) {
  if (depth > maxDepth)
    failAtLimit("calls and regions are nested more than {} deep; is a recursion endless?",
                maxDepth);
}

Value Interpreter::get(mlir::Value value) {
  auto found = frames.back().values.find(value);
  if (found == frames.back().values.end())
    fail("an operand has no value at this point");
  return found->second;
}

Values Interpreter::get(mlir::ValueRange values) {
  Values held;
  held.reserve(values.size());
  for (mlir::Value value : values)
    held.push_back(get(value));
  return held;
}

Values Interpreter::call(FuncOp function, const Values &arguments) {
  if (function.isExternal())
    fail("'{}' is declared, but its body is not in the program", function.getName().str());
  FrameScope scope(*this, function);
  if (Module *self = arguments.empty() ? nullptr : findObject<Module>(arguments.front()))
    frames.back().path = self->path;
  llvm::SaveAndRestore strictness(
      graph.isStrict, graph.isStrict || function->hasAttr("torch.assume_strict_symbolic_shapes"));
  return run(function.front(), arguments);
}

Values Interpreter::run(mlir::Block &block, const Values &arguments) {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  checkDepth(depth);
  countStep();
  if (arguments.size() != block.getNumArguments())
    fail("expected {}, got {}", countOf(block.getNumArguments(), "argument"), arguments.size());
  for (auto [argument, value] : llvm::zip(block.getArguments(), arguments))
    set(argument, value);
  for (Operation &op : block) {
    if (op.hasTrait<mlir::OpTrait::IsTerminator>() && !op.hasSuccessors() &&
        !moduleTrace.rules.find(&op).isSupported())
      return get(op.getOperands());
    execute(&op);
  }
  return {};
}

void Interpreter::countStep() {
  if (++steps > maxSteps)
    failAtLimit(
        "the program runs more than {} ops once its loops and calls are unrolled, which is the "
        "limit",
        maxSteps);
}

static std::optional<DType> getDeclaredDType(Operation *op) {
  auto type =
      op->getNumResults() ? mlir::dyn_cast<torch::TensorType>(op->getResult(0).getType()) : nullptr;
  return type ? type.getDType() : std::nullopt;
}

Values Interpreter::evaluate(const Rule &rule, Operation *op) {
  if (rule.evaluate)
    return rule.evaluate(*this, op);
  if (isCustom(moduleTrace.options, rule))
    return recordCustomOp(*this, rule, op);
  if (!rule.isSupported())
    fail("this op is not supported");
  Values operands = get(op->getOperands());
  if (rule.changesContainer && !operands.empty()) {
    if (state.lasts(operands.front()))
      failAtLimit("changing a list or dict that lasts from call to call is not supported yet");
    if (aliases.isFrozen(operands.front()))
      failAtLimit("changing a list or dict that a run-time branch or loop may have given a second "
                  "name is not supported; copy it first");
  }
  if (rule.specialCase)
    if (std::optional<Values> results = rule.specialCase(*this, op, operands))
      return *results;
  if (!rule.definition)
    return rule.apply(operands);
  llvm::for_each(operands, requireFixedStructure);
  return callAndRecord(*this, rule, op, operands, getDeclaredDType(op));
}

std::optional<Step> Interpreter::beginStep(const Rule &rule, Operation *op) {
  const Frame &frame = frames.back();
  if (moduleTrace.options.observers.empty() || !frame.function ||
      !mlir::isa<FuncOp, torch::PrimIfOp, torch::PrimLoopOp, torch::ShapeCalculateOp,
                 torch::DtypeCalculateOp>(op->getParentOp()))
    return std::nullopt;
  Step step{op, rule, get(op->getOperands()), frame.getCall(), observedDepth};
  for (const auto &observer : moduleTrace.options.observers)
    observer->enter(*this, step);
  return step;
}

/// A write may reach a linked tensor by way of a tied slot, and a tied slot by way of a link.
void Interpreter::propagateWrites() {
  state.propagateWrites();
  aliases.propagateWrites();
  state.propagateWrites();
}

void Interpreter::execute(Operation *op) {
  const Rule &rule = moduleTrace.rules.find(op);
  llvm::SaveAndRestore place(currentOp, op);
  llvm::SaveAndRestore source(graph.source, {op->getLoc(), rule.name});
  try {
    countStep();
    std::optional<Step> step = beginStep(rule, op);
    llvm::SaveAndRestore nesting(observedDepth, observedDepth + step.has_value());
    Values results = evaluate(rule, op);
    // Importers leave out the results of ops that are run only for their effect.
    if (op->getNumResults() != 0 && results.size() != op->getNumResults())
      fail("gives {}, but the text declares {}", countOf(results.size(), "result"),
           op->getNumResults());
    for (auto [result, value] : llvm::zip(op->getResults(), results))
      set(result, std::move(value));
    propagateWrites();
    if (step)
      for (const auto &observer : moduleTrace.options.observers)
        observer->leave(*this, *step, get(op->getResults()));
    if (const Frame &frame = frames.back();
        frame.function && probes.areWanted() && !graph.isInBody())
      probes.observe(op, get(op->getResults()), frame.getCall());
  } catch (const Error &error) {
    Failure failure = explain(rule, op, error.what());
    failure.kind = failure.isUnsupportedOp ? ErrorKind::Unsupported : error.kind;
    throw std::move(failure);
  }
}

Failure Interpreter::explain(const Rule &rule, Operation *op, std::string_view cause) {
  Failure failure{op->getLoc(), format("{}: {}", rule.name.str(), cause)};
  failure.isUnsupportedOp = !rule.isSupported() && !isCustom(moduleTrace.options, rule);
  auto isKnown = [&](mlir::Value operand) { return frames.back().values.contains(operand); };
  auto isModule = [](mlir::Type type) { return !getClassName(type).empty(); };
  if (llvm::all_of(op->getOperands(), isKnown) && !llvm::all_of(op->getOperandTypes(), isModule)) {
    Values operands = get(op->getOperands());
    failure.notes.push_back(
        {op->getLoc(),
         "called with " + (rule.definition ? ops::describeOperands(*rule.definition, operands)
                                           : join(operands, ", "))});
  }
  size_t calls = 0;
  for (Frame &frame : llvm::reverse(frames)) {
    if (!frame.caller || (frame.function && ++calls > maxCallNotes))
      continue;
    std::string callee =
        frame.path.empty() && frame.function ? frame.function.getName().str() : frame.path;
    failure.notes.push_back({frame.caller->getLoc(), frame.function
                                                         ? format("in this call of '{}'", callee)
                                                         : "needed here"});
  }
  return failure;
}

Value Interpreter::getDeclared(mlir::Value value) {
  if (auto found = declared.find(value); found != declared.end())
    return found->second;
  llvm::SaveAndRestore nesting(depth, depth + 1);
  checkDepth(depth);
  Operation *op = value.getDefiningOp();
  Values operands;
  for (mlir::Value operand : op->getOperands())
    operands.push_back(getDeclared(operand));
  FrameScope scope(*this);
  for (auto [operand, held] : llvm::zip(op->getOperands(), operands))
    set(operand, held);
  execute(op);
  for (mlir::OpResult result : op->getResults()) {
    declared[result] = get(result);
    state.keep(format("value.{}.{}", moduleTrace.program.getPosition(op), result.getResultNumber()),
               get(result));
  }
  return get(value);
}

void Interpreter::initializeGlobals() {
  if (std::exchange(areGlobalsInitialized, true))
    return;
  state.beginInitializing();
  for (Operation *initializer : moduleTrace.program.getInitializers()) {
    FrameScope scope(*this);
    if (!initializer->getRegion(0).empty())
      run(initializer->getRegion(0).front());
  }
  state.endInitializing();
}

} // namespace rushlight::trace

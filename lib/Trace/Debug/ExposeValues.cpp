#include "Entry/Arguments.h"
#include "Entry/EntryFunction.h"
#include "Extract.h"

#include "rushlight/Torch/Reader.h"

#include <llvm/ADT/SmallVectorExtras.h>
#include <mlir/IR/IRMapping.h>

namespace rushlight::trace {

using namespace torch;

namespace {
/// A step outside run-time branches and loops.
struct LoggedStep {
  Operation *op = nullptr;
  std::vector<LoggedStep> children;
  Probes::Matches wanted;
  bool hasEnded = false, hasRuntimeBody = false;

  bool hidesWanted() const {
    return llvm::any_of(children, [](const LoggedStep &child) {
      return !child.wanted.empty() || child.hidesWanted();
    });
  }
};

/// Logs the steps of a trace, with the results that `--return` names.
class StepLog final : public Observer {
public:
  void begin(Interpreter &, const Entry &, const std::vector<Argument> &arguments) override {
    root = {};
    open = {&root};
    found.clear();
    argumentTypes.clear();
    for (const Argument &argument : arguments) {
      const auto *tensor = std::get_if<Tensor>(&argument.value);
      argumentTypes.push_back(tensor ? core::getTensorType(argument.traced) : nullptr);
    }
  }

  void enter(Interpreter &interpreter, const Step &step) override {
    if (interpreter.graph.isInBody()) {
      open.back()->hasRuntimeBody = true;
      return;
    }
    open.resize(step.depth + 1);
    open.push_back(&open.back()->children.emplace_back(
        LoggedStep{.op = step.op, .wanted = interpreter.probes.match(step.op, step.call)}));
  }

  void leave(Interpreter &interpreter, const Step &step, const Values &) override {
    if (interpreter.graph.isInBody())
      return;
    open.resize(step.depth + 2);
    open.back()->wanted = interpreter.probes.match(step.op, step.call);
    open.back()->hasEnded = true;
    for (auto [probe, result] : open.back()->wanted)
      found.insert(probe);
    open.pop_back();
  }

  /// Once the trace has stopped, counts the results of the steps that were under way as found too.
  /// A name that matches several of those steps goes to the innermost.
  void claimUnfinished() {
    for (LoggedStep *step : llvm::reverse(open)) {
      llvm::erase_if(step->wanted, [&](auto match) { return found.contains(match.first); });
      for (auto [probe, result] : step->wanted)
        found.insert(probe);
    }
  }

  size_t countFound() const { return found.size(); }

  bool isInStepWithResult() const {
    return open.size() > 1 && open.back()->op->getNumResults() > 0;
  }

  LoggedStep root;
  /// Null for what is not a tensor.
  std::vector<core::TensorType> argumentTypes;

private:
  /// The steps that are under way, from the outermost on.
  std::vector<LoggedStep *> open = {&root};
  std::set<size_t> found;
};

/// Writes the steps of a log out as the ops of one block.
class Replay {
public:
  Replay(const LoggedStep &root, FuncOp entry, mlir::Block &block, size_t probeCount)
      : builder(entry.getContext()), entry(entry), exposed(probeCount), missing(probeCount) {
    builder.setInsertionPointToEnd(&block);
    countCalls(root);
  }

  /// Returns the values that `--return` names, in order.
  llvm::SmallVector<mlir::Value> run(llvm::ArrayRef<LoggedStep> steps, mlir::ValueRange arguments) {
    mlir::IRMapping values;
    emitBlock(steps, arguments, values);
    llvm::SmallVector<mlir::Value> all;
    for (const auto &group : exposed)
      llvm::append_range(all, group);
    return all;
  }

  mlir::OpBuilder builder;

private:
  using Results = llvm::SmallVector<mlir::Value>;

  void countCalls(const LoggedStep &step);
  bool isInlined(const LoggedStep &step);
  mlir::Value convert(mlir::Value value, mlir::Type type);
  Results emitBlock(llvm::ArrayRef<LoggedStep> steps, mlir::ValueRange arguments,
                    mlir::IRMapping &values);
  Results emitInlined(const LoggedStep &step, mlir::IRMapping &values);
  void emit(const LoggedStep &step, mlir::IRMapping &values);
  void expose(const LoggedStep &step, mlir::IRMapping &values);

  FuncOp entry;
  llvm::DenseMap<Operation *, int64_t> callCounts;
  /// The values found so far for each name of `--return`, and how many names have none yet.
  std::vector<Results> exposed;
  size_t missing;
};
} // namespace

static bool isCall(Operation *op) {
  return mlir::isa<mlir::func::CallOp, mlir::func::CallIndirectOp, PrimCallMethodOp, PrimEnterOp>(
      op);
}

static Operation *getCallee(const LoggedStep &step) {
  return step.children.front().op->getParentOp();
}

void Replay::countCalls(const LoggedStep &step) {
  for (const LoggedStep &child : step.children) {
    if (isCall(child.op) && !child.children.empty())
      ++callCounts[getCallee(child)];
    if (callCounts.contains(entry))
      fail("'{}' calls itself, so no value can be extracted from it", entry.getName().str());
    countCalls(child);
  }
}

bool Replay::isInlined(const LoggedStep &step) {
  bool isBranch = mlir::isa<PrimIfOp, ShapeCalculateOp, DtypeCalculateOp>(step.op);
  bool canInline = !step.hasRuntimeBody && (step.hasEnded || step.wanted.empty()) &&
                   (isBranch || isCall(step.op) || mlir::isa<PrimLoopOp>(step.op));
  bool hidesWanted = step.hidesWanted();
  if (hidesWanted && !canInline)
    throw Failure{step.op->getLoc(), "a value inside this op cannot be extracted together with a "
                                     "later one; extract each alone"};
  return hidesWanted || (canInline && !step.children.empty() &&
                         (isBranch || (isCall(step.op) && callCounts[getCallee(step)] == 1)));
}

mlir::Value Replay::convert(mlir::Value value, mlir::Type type) {
  return value.getType() == type ? value
                                 : createCast(builder, value.getLoc(), value, type)->getResult(0);
}

/// Gives the operands of the block's terminator, or nothing once all the values are exposed.
Replay::Results Replay::emitBlock(llvm::ArrayRef<LoggedStep> steps, mlir::ValueRange arguments,
                                  mlir::IRMapping &values) {
  mlir::Block &block = *steps.front().op->getBlock();
  for (auto [parameter, argument] : llvm::zip(block.getArguments(), arguments))
    values.map(parameter, convert(argument, parameter.getType()));
  for (const LoggedStep &step : steps) {
    emit(step, values);
    if (missing == 0)
      return {};
  }
  return llvm::map_to_vector(block.back().getOperands(),
                             [&](mlir::Value value) { return values.lookup(value); });
}

Replay::Results Replay::emitInlined(const LoggedStep &step, mlir::IRMapping &values) {
  Results operands = llvm::map_to_vector(step.op->getOperands(),
                                         [&](mlir::Value value) { return values.lookup(value); });
  llvm::ArrayRef<LoggedStep> steps = step.children;
  if (isCall(step.op)) {
    mlir::IRMapping calleeValues;
    bool namesCallee = mlir::isa<mlir::func::CallIndirectOp>(step.op);
    return emitBlock(steps, llvm::ArrayRef(operands).drop_front(namesCallee), calleeValues);
  }
  if (!mlir::isa<PrimLoopOp>(step.op))
    return emitBlock(steps, {}, values);
  // Without the limit, the operands are the condition and then the carried values. The body takes
  // the number of the trip in the condition's place.
  operands.erase(operands.begin());
  size_t length = steps.front().op->getBlock()->getOperations().size() - 1;
  for (int64_t trip = 0; !steps.empty(); ++trip) {
    operands.front() = ConstantIntOp::create(builder, step.op->getLoc(), trip);
    operands = emitBlock(steps.take_front(length), operands, values);
    if (missing == 0)
      return {};
    steps = steps.drop_front(length);
  }
  operands.erase(operands.begin());
  return operands;
}

void Replay::emit(const LoggedStep &step, mlir::IRMapping &values) {
  // Only the entry's bindings of shapes count. Once inlined, a callee's would be taken for those.
  if (mlir::isa<BindSymbolicShapeOp>(step.op) && step.op->getParentOp() != entry)
    return;
  if (isInlined(step)) {
    Results results = emitInlined(step, values);
    for (auto [result, value] : llvm::zip(step.op->getResults(), results))
      values.map(result, convert(value, result.getType()));
  } else {
    builder.clone(*step.op, values);
  }
  if (missing > 0)
    expose(step, values);
}

static bool canChange(mlir::Type type) {
  auto tensor = mlir::dyn_cast<TensorType>(type);
  auto named = mlir::dyn_cast<NamedType>(type);
  return (tensor && !tensor.isValue()) || hasKind(type, "list") || hasKind(type, "dict") ||
         (named && llvm::any_of(named.getContainedTypes(), canChange));
}

void Replay::expose(const LoggedStep &step, mlir::IRMapping &values) {
  std::set<size_t> probes;
  for (auto [probe, result] : step.wanted)
    probes.insert(probe);
  missing -= probes.size();
  for (auto [probe, result] : step.wanted) {
    mlir::Value value = values.lookup(mlir::Value(result));
    // Later ops must not change what is returned.
    if (missing > 0 && canChange(value.getType())) {
      if (!mlir::isa<TensorType>(value.getType()))
        throw Failure{step.op->getLoc(), "a list, tuple or dict can be extracted only as the last "
                                         "value to be computed; extract it alone"};
      value = CopyToValueTensorOp::create(builder, value.getLoc(),
                                          toggleValueSemantics(value.getType()), value);
    }
    exposed[probe].push_back(value);
  }
}

/// Writes into the entry the ranks and dtypes of inputs that only its caller had given.
static void declareTypes(FuncOp function, llvm::ArrayRef<core::TensorType> types) {
  constexpr llvm::StringLiteral boundName = "torch.type_bound";
  for (auto [index, type] : llvm::enumerate(types)) {
    auto bound = function.getArgAttrOfType<mlir::TypeAttr>(index, boundName);
    auto declared = mlir::dyn_cast<TensorType>(
        stripOptional(bound ? bound.getValue() : function.getArgumentTypes()[index]));
    if (!type || !declared || (declared.getSizes() && declared.getElementType()))
      continue;
    auto sizes = llvm::map_to_vector(type.getSizes(), [](SymInt size) {
      return size.getConstant().value_or(TensorType::unknownSize);
    });
    mlir::MLIRContext *context = function.getContext();
    function.setArgAttr(index, boundName,
                        mlir::TypeAttr::get(TensorType::get(
                            context, /*isValue=*/true, llvm::ArrayRef<int64_t>(sizes),
                            getElementType(context, type.getDType()))));
  }
}

bool exposeValues(mlir::ModuleOp module, const Entry &entry, TraceOptions options) {
  auto log = std::make_shared<StepLog>();
  options.observers = {log};
  ModuleTrace moduleTrace(module, options);
  bool fails = false;
  try {
    traceEntry(moduleTrace, entry);
    log->claimUnfinished();
  } catch (Failure &failure) {
    fails = true;
    if (!log->isInStepWithResult())
      throw;
    log->claimUnfinished();
    if (log->countFound() != options.returns.size()) {
      failure.notes.push_back(
          {failure.location,
           "this comes before the value to extract; --return can name it instead"});
      throw;
    }
  }

  FuncOp function = entry.function;
  mlir::Region body;
  mlir::Block &block = body.emplaceBlock();
  for (mlir::BlockArgument argument : function.getArguments())
    block.addArgument(argument.getType(), argument.getLoc());
  Replay replay(log->root, function, block, options.returns.size());
  llvm::SmallVector<mlir::Value> values = replay.run(log->root.children, block.getArguments());
  mlir::func::ReturnOp::create(replay.builder, function.getLoc(), values);
  function.getBody().takeBody(body);
  function.removeResAttrsAttr();
  function.setFunctionType(replay.builder.getFunctionType(function.getArgumentTypes(),
                                                          mlir::ValueRange(values).getTypes()));
  function->removeAttr(cutOffAttrName);
  declareTypes(function, log->argumentTypes);
  return fails;
}

} // namespace rushlight::trace

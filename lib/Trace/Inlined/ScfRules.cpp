#include "ScfRules.h"

#include "Control/RuntimeControl.h"
#include "Slices.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace rushlight::trace {

namespace scf = mlir::scf;
namespace tensor = mlir::tensor;

/// A builtin value in the one form that it has on all paths. Conditions and indices are symbolic,
/// as they decide trips and sizes. Any other scalar is a tensor, and so keeps all its bits.
static Value readCarried(Interpreter &interpreter, mlir::Value value) {
  mlir::Type type = value.getType();
  Value held = interpreter.get(value);
  if (!type.isIntOrIndexOrFloat())
    return held;
  if (const auto *varying = std::get_if<Tensor>(&held); varying && varying->getRank() > 0)
    fail("a branch or loop on values that vary within a kernel is not supported");
  if (type.isInteger(1))
    return as<SymBool>(toNumber(held, type));
  if (type.isIndex())
    return toSymbolic(held);
  return Tensor::fromNode(readBuiltin(interpreter, value));
}

static Values readAllCarried(Interpreter &interpreter, mlir::ValueRange values,
                             Values before = {}) {
  for (mlir::Value value : values)
    before.push_back(readCarried(interpreter, value));
  return before;
}

/// Appends what the region yields to `before`.
static Values runRegion(Interpreter &interpreter, mlir::Region &region, const Values &arguments,
                        Values before = {}) {
  if (region.empty())
    return before;
  interpreter.run(region.front(), arguments);
  return readAllCarried(interpreter, region.front().back().getOperands(), std::move(before));
}

static Values evaluateIf(Interpreter &interpreter, scf::IfOp op) {
  auto condition = as<SymBool>(readCarried(interpreter, op.getCondition()));
  return evaluateBranch(interpreter, op, condition, [&](bool taken) {
    return runRegion(interpreter, taken ? op.getThenRegion() : op.getElseRegion(), {});
  });
}

/// The region that gives the condition runs before the loop, and then at the end of each trip.
static Values evaluateWhile(Interpreter &interpreter, scf::WhileOp op) {
  Values values = runRegion(interpreter, op.getBefore(), interpreter.get(op.getInits()));
  if (as<SymBool>(values.front()).isFalse())
    return {values.begin() + 1, values.end()};
  return traceLoop(interpreter, op, 0, INT64_MAX, std::move(values), [&](const Values &trip) {
    interpreter.run(*op.getAfterBody(), {trip.begin() + 1, trip.end()});
    return runRegion(interpreter, op.getBefore(), interpreter.get(op.getYieldOp().getOperands()));
  });
}

namespace {
/// A loop whose trips each take a slice of one tensor and put it somewhere in another, or combine
/// it with what is there. MLIR has no other way to say a scatter. Its trips are run all at once.
class ScatterLoop {
public:
  static std::optional<ScatterLoop> match(scf::ForOp loop);

  /// `counters` holds the loop's variable for each trip.
  Node evaluate(Interpreter &interpreter, Node counters);

private:
  bool matchCombination(mlir::linalg::LinalgOp op);
  bool isFixed(mlir::OffsetSizeAndStrideOpInterface slice);
  bool computesOnlyOffsets();

  scf::ForOp loop;
  tensor::ExtractSliceOp read;
  tensor::InsertSliceOp write;
  Combiner combiner = Combiner::Replace;
  /// The scalar op that `combiner` stands for, if any.
  Operation *combine = nullptr;
  /// The ops on tensors that have been matched.
  llvm::SmallPtrSet<Operation *, 4> matched;
};
} // namespace

std::optional<ScatterLoop> ScatterLoop::match(scf::ForOp loop) {
  // In a kernel's body, what the loop captures has axes of its own.
  if (loop.getNumResults() != 1 || loop->getParentOfType<mlir::linalg::LinalgOp>() ||
      loop->getParentOfType<tensor::GenerateOp>() || loop->getParentOfType<tensor::PadOp>())
    return std::nullopt;
  ScatterLoop scatter;
  scatter.loop = loop;
  auto write = scatter.write = loop.getYieldedValues()[0].getDefiningOp<tensor::InsertSliceOp>();
  if (!write || write.getDest() != loop.getRegionIterArg(0) || write.getType().getRank() == 0)
    return std::nullopt;
  scatter.read = write.getSource().getDefiningOp<tensor::ExtractSliceOp>();
  if (auto combination = write.getSource().getDefiningOp<mlir::linalg::LinalgOp>();
      combination && !scatter.matchCombination(combination))
    return std::nullopt;
  if (!scatter.read || !loop.isDefinedOutsideOfLoop(scatter.read.getSource()) ||
      scatter.read.getSourceType().getRank() == 0)
    return std::nullopt;
  scatter.matched.insert({scatter.read, write});
  if (!scatter.isFixed(scatter.read) || !scatter.isFixed(write) || !scatter.computesOnlyOffsets())
    return std::nullopt;
  return scatter;
}

bool ScatterLoop::matchCombination(mlir::linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumDpsInits() != 1 || !op.isAllParallelLoops() ||
      !llvm::all_of(op.getIndexingMapsArray(), std::mem_fn(&mlir::AffineMap::isIdentity)))
    return false;
  read = op->getOperand(0).getDefiningOp<tensor::ExtractSliceOp>();
  auto old = op->getOperand(1).getDefiningOp<tensor::ExtractSliceOp>();
  if (!old || old.getSource() != write.getDest() || !old.isSameAs(write, std::equal_to<>()))
    return false;
  mlir::Block &body = *op.getBlock();
  combine = body.back().getOperand(0).getDefiningOp();
  std::optional<Combiner> found = getCombiner(combine);
  // The two that ignore NaN have no combiner of their own.
  if (!found || mlir::isa<mlir::arith::MaxNumFOp, mlir::arith::MinNumFOp>(combine) ||
      !accepts(*found, getStorageType(write.getType())) ||
      !std::ranges::is_permutation(llvm::to_vector(combine->getOperands()),
                                   llvm::to_vector_of<mlir::Value>(body.getArguments())))
    return false;
  combiner = *found;
  matched.insert({op, old});
  return true;
}

/// Whether only its offsets differ from trip to trip.
bool ScatterLoop::isFixed(mlir::OffsetSizeAndStrideOpInterface slice) {
  auto isOuter = [&](mlir::Value value) { return loop.isDefinedOutsideOfLoop(value); };
  return llvm::all_of(slice.getSizes(), isOuter) && llvm::all_of(slice.getStrides(), isOuter);
}

/// Whether all other ops work on scalars, and read nothing where no trip would.
bool ScatterLoop::computesOnlyOffsets() {
  llvm::DenseSet<mlir::Value> varying{loop.getInductionVar()};
  for (Operation &op : loop.getBody()->without_terminator()) {
    if (matched.contains(&op))
      continue;
    bool varies =
        llvm::any_of(op.getOperands(), [&](mlir::Value value) { return varying.contains(value); });
    auto element = mlir::dyn_cast<tensor::ExtractOp>(op);
    if (element ? !varies || !loop.isDefinedOutsideOfLoop(element.getTensor())
                : !mlir::isa_and_present<mlir::arith::ArithDialect>(op.getDialect()) ||
                      !op.getResult(0).getType().isIntOrIndexOrFloat())
      return false;
    if (varies)
      varying.insert_range(op.getResults());
  }
  return true;
}

Node ScatterLoop::evaluate(Interpreter &interpreter, Node counters) {
  CoreGraph &graph = interpreter.graph;
  SymInt trips = graph.getSizes(counters).front();
  interpreter.set(loop.getInductionVar(), Tensor::fromNode(counters));
  for (Operation &op : loop.getBody()->without_terminator())
    if (!matched.contains(&op))
      interpreter.execute(&op);
  Node source = readBuiltin(interpreter, read.getSource());
  Node target = readBuiltin(interpreter, loop.getInitArgs().front());
  Node updates =
      graph.gather(source, locateSlices(graph, source, getSlice(interpreter, read), trips));
  Slice place = getSlice(interpreter, write);
  Shape sizes = place.sizes;
  sizes.insert(sizes.begin(), trips);
  auto flip = [&](Node value) { return flipIfUnsigned(graph, combine, value); };
  return flip(graph.scatter(combiner, flip(target), flip(reshapeChecked(graph, updates, sizes)),
                            locateSlices(graph, target, place, trips)));
}

static Values evaluateFor(Interpreter &interpreter, scf::ForOp op) {
  CoreGraph &graph = interpreter.graph;
  auto read = [&](mlir::Value bound) { return toSymbolic(interpreter.get(bound)); };
  SymInt first = read(op.getLowerBound()), end = read(op.getUpperBound()),
         step = read(op.getStep());
  graph.check(step > 0, {"expected a positive step, got {}", {step}});
  if (op.getUnsignedCmp())
    graph.check(first >= 0 && end >= 0,
                {"unsigned bounds that use their highest bit are not supported"});
  SymInt trips = max(ceilDiv(end - first, step), 0);
  if (trips == 0)
    return interpreter.get(op.getInitArgs());

  if (std::optional<ScatterLoop> scatter = ScatterLoop::match(op)) {
    Node steps = apply(graph, MapKind::Mul, {graph.iota(trips), makeInteger(graph, step)});
    Node counters = graph.cast(apply(graph, MapKind::Add, {makeInteger(graph, first), steps}),
                               getStorageType(op.getInductionVar().getType()));
    return {Tensor::fromNode(scatter->evaluate(interpreter, counters))};
  }
  Values values = readAllCarried(interpreter, op.getInitArgs(), {SymBool(true)});
  return traceLoop(interpreter, op, 0, trips, std::move(values), [&](Values arguments) {
    arguments.front() = first + as<SymInt>(arguments.front()) * step;
    return runRegion(interpreter, op.getRegion(), arguments, {SymBool(true)});
  });
}

void addScfRules(Rules &rules) {
  rules.addOp<scf::IfOp>(evaluateIf);
  rules.addOp<scf::WhileOp>(evaluateWhile);
  rules.addOp<scf::ForOp>(evaluateFor);
}

} // namespace rushlight::trace

/// Moves launches up to an earlier one of the same kernel, so that a device can run them as one.
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Core/Siblings.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// Whether launches may move past an op, and take it along if they use its result.
static bool isPassable(Operation &op) {
  return mlir::isa<LaunchOp, ReshapeOp, BitcastOp, LoadGlobalOp, LiteralOp, WeightOp, CheckOp>(op);
}

static int64_t getLeastNewBytes(LaunchOp launch) {
  int64_t bytes = 0;
  for (Value result : launch.getResults().drop_front(launch.getTarget() ? 1 : 0))
    bytes += std::max<int64_t>(getTensorType(result).getByteCount().getRange().min, 0);
  return bytes;
}

/// For each launch, the positions of those that must have ended before it starts.
static std::vector<llvm::SmallVector<size_t>> findPredecessors(llvm::ArrayRef<LaunchOp> launches) {
  struct Accesses {
    std::optional<size_t> writer;
    llvm::SmallVector<size_t> readers;
  };
  llvm::DenseMap<Value, Accesses> accesses;
  llvm::SmallVector<size_t> guards;
  std::vector<llvm::SmallVector<size_t>> predecessors(launches.size());
  for (size_t position = 0; position < launches.size(); ++position) {
    LaunchOp launch = launches[position];
    llvm::SmallVector<size_t> &before = predecessors[position];
    for (Value input : launch.getInputs()) {
      Accesses &memory = accesses[getAllocation(input)];
      if (memory.writer)
        before.push_back(*memory.writer);
      memory.readers.push_back(position);
    }
    for (Value result : launch.getResults()) {
      Value allocation = getAllocation(result);
      Accesses &memory = accesses[allocation];
      if (memory.writer)
        before.push_back(*memory.writer);
      llvm::append_range(before, memory.readers);
      memory = {position};
      // A write to an argument or a state outlasts a call that fails.
      if (!allocation.getDefiningOp<LaunchOp>())
        llvm::append_range(before, guards);
    }
    if (!launch.getFaults().empty())
      guards.push_back(position);
  }
  return predecessors;
}

namespace {
class SiblingMerger {
public:
  SiblingMerger(mlir::ModuleOp module, const Limits::Siblings &limits)
      : module(module), symbols(module), limits(limits) {}

  void run() {
    module.walk([&](LaunchOp launch) {
      size_t &count = integerCounts[getKernel(launch)];
      count = std::max(count, launch.getIntegers().size());
    });
    // Loading frees each temporary at once, which keeps its peak low.
    for (auto function : module.getOps<mlir::func::FuncOp>())
      if (function.getName() != loadFunctionName)
        mergeIn(function.front());
    module.walk([&](LaunchOp launch) {
      if (KernelOp kernel = getKernel(launch); getMostSiblings(kernel) > 1) {
        Shape integers = launch.getIntegers().vec();
        integers.resize(integerCounts[kernel]);
        launch.setIntegersAttr(SizesAttr::get(launch.getContext(), integers));
      }
    });
  }

private:
  KernelOp getKernel(LaunchOp launch) { return symbols.lookup<KernelOp>(launch.getKernel()); }

  void mergeIn(mlir::Block &body) {
    llvm::SmallVector<LaunchOp> stretch;
    size_t count = 0;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body))) {
      places[op] = ++count;
      if (auto launch = mlir::dyn_cast<LaunchOp>(op))
        stretch.push_back(launch);
      else if (!isPassable(*op))
        mergeAmong(std::exchange(stretch, {}));
    }
  }

  /// Each launch in turn gathers those that could run by then.
  void mergeAmong(llvm::ArrayRef<LaunchOp> launches) {
    std::vector<llvm::SmallVector<size_t>> predecessors = findPredecessors(launches);
    std::vector<bool> hasRun(launches.size());
    auto isReady = [&](size_t position) {
      return !hasRun[position] &&
             llvm::all_of(predecessors[position], [&](size_t before) { return hasRun[before]; });
    };
    for (size_t first = 0; first < launches.size(); ++first) {
      if (hasRun[first])
        continue;
      size_t most = countRoom(launches[first]);
      size_t end = std::min<size_t>(launches.size(), first + limits.maxDistance);
      llvm::SmallVector<size_t> positions = {first};
      for (size_t other = first + 1; other < end && positions.size() < most; ++other)
        if (areAlike(launches[first], launches[other]) && isReady(other))
          positions.push_back(other);
      for (size_t position : positions)
        hasRun[position] = true;
      if (positions.size() > 1)
        join(llvm::map_to_vector(positions, [&](size_t position) { return launches[position]; }));
    }
  }

  /// How many launches like this one may run together.
  int64_t countRoom(LaunchOp launch) {
    int64_t arguments = launch.getTensors().size() + integerCounts[getKernel(launch)];
    return std::min({limits.maxCount, limits.maxArguments / std::max<int64_t>(arguments, 1),
                     limits.maxResultBytes / std::max<int64_t>(getLeastNewBytes(launch), 1)});
  }

  bool areAlike(LaunchOp lhs, LaunchOp rhs) {
    if (lhs.getKernelAttr() != rhs.getKernelAttr() ||
        lhs.getIntegers().size() != rhs.getIntegers().size() ||
        lhs.getFaults().size() != rhs.getFaults().size())
      return false;
    Shape integers = rhs.getIntegers().vec();
    getKernel(lhs).walk([&](ParameterOp parameter) {
      integers[parameter.getIndex()] = lhs.getIntegers()[parameter.getIndex()];
    });
    return llvm::equal(integers, lhs.getIntegers());
  }

  void join(llvm::ArrayRef<LaunchOp> siblings) {
    mlir::Builder builder(module);
    for (auto [previous, launch] : llvm::zip(siblings, siblings.drop_front())) {
      hoistOperands(launch, siblings.front());
      launch->moveAfter(previous);
      places[launch] = places[previous];
      launch->setDiscardableAttr(siblingAttrName, builder.getUnitAttr());
    }
    KernelOp kernel = getKernel(siblings.front());
    int64_t most = std::max<int64_t>(getMostSiblings(kernel), siblings.size());
    kernel->setDiscardableAttr(mostSiblingsAttrName, builder.getI64IntegerAttr(most));
  }

  /// Moves what names the operands of `op` above `first`.
  void hoistOperands(Operation *op, Operation *first) {
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp(); source && places[source] > places[first]) {
        hoistOperands(source, first);
        source->moveBefore(first);
        places[source] = places[first];
      }
  }

  mlir::ModuleOp module;
  mlir::SymbolTable symbols;
  const Limits::Siblings &limits;
  /// The most that a launch of each kernel has.
  llvm::DenseMap<Operation *, size_t> integerCounts;
  /// The order of the ops, which MLIR would count afresh after each move.
  llvm::DenseMap<Operation *, size_t> places;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createMergeSiblingsPass(const Limits &limits) {
  return makePass("rushlight-merge-siblings", "Run independent launches of one kernel as one",
                  [siblings = limits.siblings](mlir::ModuleOp module) {
                    if (siblings.maxCount > 1)
                      SiblingMerger(module, siblings).run();
                  });
}

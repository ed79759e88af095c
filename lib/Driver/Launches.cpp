#include "Launches.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Core/ConvolutionKernel.h"
#include "rushlight/Core/Siblings.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/Debug.h"

#include <set>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::func::FuncOp;

namespace {
/// The work of a launch, in expressions over its integers.
struct WorkFormula {
  /// A tensor of which `bytes` are read or written, if its size is no smaller.
  struct Traffic {
    SymInt bytes;
    std::optional<SymInt> tensorBytes;
  };

  Shape parallel, inner;
  SymInt flops;
  std::vector<Traffic> traffic;
  /// How many launches like this run as one.
  size_t siblings;

  LaunchDescription::Work operator()(std::span<const int64_t> integers) const;
};

/// Counts the work of a kernel. A value counts once for each point of the axes that it depends on.
class WorkCounter {
public:
  explicit WorkCounter(KernelOp kernel);

  SymInt flops;
  /// By pointer.
  std::vector<SymInt> bytes;

private:
  /// A bit for each parallel axis, and then for each inner one.
  using Axes = llvm::SmallBitVector;

  Axes findAxes(SymInt expression) const;
  Axes getProductAxes(mlir::Region &body);
  SymInt countPoints(const Axes &axes) const;
  void count(Operation *op);

  KernelOp kernel;
  Shape variables, extents;
  size_t parallelCount;
  llvm::DenseMap<mlir::Value, Axes> valueAxes;
};
} // namespace

/// The sizes of a convolution's output, and then those of one filter.
static std::pair<Shape, Shape> getConvolutionExtents(KernelOp kernel) {
  llvm::ArrayRef<SymInt> result = kernel.getParallel();
  llvm::ArrayRef<SymInt> rhs = kernel.getInner().slice(result.size(), result.size());
  if (ConvolutionKernel::of(kernel).kind == ConvolutionKind::Forward)
    return {result, rhs.drop_front()};
  return {rhs, result.drop_front()};
}

/// Those of the direct method, of which Winograd's saves some.
static SymInt countProducts(KernelOp kernel) {
  auto [output, filter] = getConvolutionExtents(kernel);
  return product(output) * product(filter);
}

WorkCounter::WorkCounter(KernelOp kernel)
    : bytes(kernel.getPointerCount()), kernel(kernel), variables(kernel.getParallelVariables()),
      extents(kernel.getParallel().vec()), parallelCount(extents.size()) {
  llvm::append_range(variables, kernel.getInnerVariables());
  llvm::append_range(extents, kernel.getInner());
  for (mlir::Region &body : kernel.getBodies())
    for (Operation &op : body.front())
      count(&op);
  llvm::ArrayRef<SymInt> parallel = kernel.getParallel(), inner = kernel.getInner();
  if (kernel.getForm() == KernelForm::Matmul)
    flops = flops + 2 * product(extents);
  else if (kernel.getForm() == KernelForm::Attention)
    flops =
        flops + 2 * product(parallel.drop_back().vec()) * inner[0] * (inner[1] + parallel.back());
  else if (kernel.getForm() == KernelForm::Convolution)
    flops = flops + 2 * countProducts(kernel);
  else if (kernel.getForm() == KernelForm::Sort)
    bytes.back() = product(parallel.vec()) * getByteSize(DType::I64);
}

WorkCounter::Axes WorkCounter::findAxes(SymInt expression) const {
  Axes axes(variables.size());
  for (auto [axis, variable] : llvm::enumerate(variables))
    axes[axis] = variable.isSymbol() && expression.dependsOn(variable);
  return axes;
}

WorkCounter::Axes WorkCounter::getProductAxes(mlir::Region &body) {
  Axes axes(variables.size());
  axes.set(0, parallelCount);
  bool isScore = &body != &kernel.getBodies().back();
  return isScore ? axes.reset(parallelCount - 1).set(parallelCount) : axes;
}

SymInt WorkCounter::countPoints(const Axes &axes) const {
  SymInt points = 1;
  for (size_t axis : axes.set_bits())
    points = points * extents[axis];
  return points;
}

void WorkCounter::count(Operation *op) {
  Axes axes(variables.size());
  for (mlir::Value operand : op->getOperands())
    axes |= valueAxes.at(operand);
  forEachExpression(op, [&](SymInt expression) { axes |= findAxes(expression); });
  auto addBytes = [&](size_t pointer, mlir::Value element) {
    bytes[pointer] = bytes[pointer] + countPoints(axes) * getTensorType(element).getByteCount();
  };

  if (mlir::isa<ProductOp>(op)) {
    axes = getProductAxes(*op->getParentRegion());
  } else if (auto load = mlir::dyn_cast<LoadOp>(op)) {
    // The one load of a packed operand stands for its whole matrix.
    if (kernel.getForm() == KernelForm::Matmul && kernel.getLayoutAttr() &&
        op->getParentRegion()->getRegionNumber() == 1)
      axes.set(parallelCount - 1, variables.size());
    addBytes(load.getPointer(), load);
  } else if (auto store = mlir::dyn_cast<StoreOp>(op)) {
    addBytes(store.getPointer(), store.getValue());
  } else if (mlir::isa<YieldOp>(op) && kernel.getForm() == KernelForm::Pack) {
    addBytes(bytes.size() - 1, op->getOperand(0));
  } else if (mlir::isa<MapOp, AccumulateOp>(op) &&
             isFloat(getTensorType(op->getOperand(0)).getDType())) {
    flops = flops + countPoints(axes);
  }
  if (auto accumulate = mlir::dyn_cast<AccumulateOp>(op); accumulate && !accumulate.getRunning())
    axes.reset(parallelCount, variables.size());
  for (mlir::Value result : op->getResults())
    valueAxes[result] = axes;
}

/// A size of the caller in terms of the launch's integers, if they include all its symbols.
static std::optional<SymInt> localize(SymInt size, llvm::ArrayRef<SymInt> integers) {
  bool isKnown = true;
  SymInt local = size.substitute([&](SymInt symbol) {
    isKnown &= llvm::is_contained(integers, symbol);
    return SymInt::symbol(format("p{}", llvm::find(integers, symbol) - integers.begin()));
  });
  return isKnown ? std::optional(local) : std::nullopt;
}

static WorkFormula describeWork(LaunchOp launch, KernelOp kernel) {
  WorkCounter counter(kernel);
  WorkFormula formula{.parallel = kernel.getParallel().vec(),
                      .inner = kernel.getInner().vec(),
                      .flops = counter.flops,
                      .siblings = getSiblings(launch).size()};
  if (kernel.getForm() == KernelForm::Convolution)
    std::tie(formula.parallel, formula.inner) = getConvolutionExtents(kernel);
  llvm::SmallVector<mlir::Value> tensors(launch.getInputs());
  llvm::append_range(tensors, launch.getResults());
  for (mlir::Value tensor : tensors)
    formula.traffic.push_back(
        {0, localize(getTensorType(tensor).getByteCount(), launch.getIntegers())});
  for (auto [tensor, bytes] : llvm::zip(launch.getTensors(), counter.bytes))
    formula.traffic[tensor].bytes = formula.traffic[tensor].bytes + bytes;
  return formula;
}

LaunchDescription::Work WorkFormula::operator()(std::span<const int64_t> integers) const {
  auto evaluate = [&](SymInt expression) {
    return expression.substitute([&](SymInt symbol) { return integers[*getIntegerNumber(symbol)]; })
        .getConstantTerm();
  };
  auto describeExtents = [&](const Shape &extents) {
    return extents.empty() ? "1" : rushlight::join(llvm::map_range(extents, evaluate), "x");
  };
  LaunchDescription::Work work{.flops = double(evaluate(flops)) * double(siblings),
                               .extents = describeExtents(parallel)};
  if (!inner.empty())
    work.extents += " by " + describeExtents(inner);
  if (siblings > 1)
    work.extents += format(", {} times", siblings);
  for (auto [bytes, tensorBytes] : traffic)
    work.bytes += double(std::min(evaluate(bytes), evaluate(tensorBytes.value_or(bytes))));
  work.bytes *= double(siblings);
  return work;
}

LaunchDescriber::LaunchDescriber(mlir::ModuleOp source) {
  for (FuncOp function : source.getOps<FuncOp>())
    function.getBody().walk([&](Operation *op) {
      auto place = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>();
      auto wrapper = mlir::dyn_cast<torch::OperatorOp>(op);
      llvm::StringRef name = wrapper ? wrapper.getName() : op->getName().getStringRef();
      name.consume_front("torch.");
      size_t number = sourceOps.size();
      sourceOps.push_back({name.str(), place ? place.getLine() : 0, findModelPlace(op->getLoc())});
      op->setLoc(mlir::OpaqueLoc::get(number, mlir::TypeID::get<SourceOp>(), op->getLoc()));
    });
}

std::vector<SourceOp> LaunchDescriber::findSourceOps(mlir::Location location) const {
  std::set<size_t> numbers;
  location->walk([&](mlir::Location part) {
    if (auto mark = mlir::dyn_cast<mlir::OpaqueLoc>(part))
      numbers.insert(mark.getUnderlyingLocation());
    return mlir::WalkResult::advance();
  });
  std::vector<SourceOp> found;
  for (size_t number : numbers)
    found.push_back(sourceOps[number]);
  return found;
}

/// Fusion puts its location first.
SourceOp LaunchDescriber::findMainOp(mlir::Location location) const {
  auto mark = location->findInstanceOf<mlir::OpaqueLoc>();
  return mark ? sourceOps[mark.getUnderlyingLocation()] : SourceOp();
}

std::vector<LaunchDescription> LaunchDescriber::describe(FuncOp function) const {
  mlir::SymbolTable symbols(function->getParentOp());
  std::vector<LaunchDescription> descriptions;
  std::function<void(FuncOp)> visit = [&](FuncOp body) {
    for (Operation &op : body.front()) {
      llvm::for_each(getBodies(&op), visit);
      auto launch = mlir::dyn_cast<LaunchOp>(op);
      if (!launch || joinsPreviousLaunch(launch))
        continue;
      auto places =
          llvm::map_to_vector(getSiblings(launch), [](LaunchOp each) { return each.getLoc(); });
      descriptions.push_back({findSourceOps(mlir::FusedLoc::get(op.getContext(), places)),
                              findMainOp(launch.getLoc()),
                              describeWork(launch, symbols.lookup<KernelOp>(launch.getKernel()))});
    }
  };
  visit(function);
  return descriptions;
}

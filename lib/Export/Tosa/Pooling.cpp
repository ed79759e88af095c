/// Pools as TOSA's, which take two spatial axes at a time, with the channels last.
#include "Common/Pools.h"
#include "Constants.h"
#include "Rewriter.h"
#include "Steps.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

/// The limit of TOSA's level 8K.
static constexpr int64_t maxKernelSize = 8192;

/// Pools along one axis or two neighbours, of which the first is number `first`.
static Value poolAxes(Rewriter &b, Combiner combiner, Value input, int64_t first,
                      llvm::ArrayRef<Pool::Axis> given) {
  Shape sizes = getShape(input);
  auto start = sizes.begin() + first, end = start + int64_t(given.size());
  llvm::SmallVector<Pool::Axis> axes(2 - given.size());
  axes.append(given.begin(), given.end());
  Shape image{product({sizes.begin(), start}), given.size() == 2 ? *start : 1, end[-1],
              product({end, sizes.end()})};
  input = b.reshape(input, image);

  llvm::SmallVector<int64_t> kernel, strides, padding;
  Shape before(4, 0), after(4, 0);
  for (auto [number, axis] : llvm::enumerate(axes)) {
    int64_t front = axis.before.getConstantTerm(), back = axis.after.getConstantTerm();
    input = b.trim(input, number + 1, axis.getReach(), front, back);
    // TOSA's average does not count its padding, and no window may hold only padding.
    if (combiner == Combiner::Sum || std::max(front, back) >= axis.size) {
      before[number + 1] = std::exchange(front, 0);
      after[number + 1] = std::exchange(back, 0);
    }
    kernel.push_back(axis.size);
    strides.push_back(axis.stride);
    padding.append({front, back});
    image[number + 1] = axis.count;
  }
  DType dtype = getDType(input);
  llvm::SmallVector<Value> operands{b.surround(input, before, after, getIdentity(combiner, dtype))};
  llvm::SmallVector<mlir::NamedAttribute> attributes{{"kernel", b.getDenseI64ArrayAttr(kernel)},
                                                     {"stride", b.getDenseI64ArrayAttr(strides)},
                                                     {"pad", b.getDenseI64ArrayAttr(padding)}};
  if (combiner == Combiner::Sum) {
    operands.append(2, b.makeZeroPoint(dtype, 0));
    attributes.emplace_back("acc_type", mlir::TypeAttr::get(b.getF32Type()));
  }
  Value result = b.makeNative(combiner == Combiner::Sum ? "avg_pool2d" : "max_pool2d",
                              b.getTensor(dtype, image), operands, attributes);
  std::ranges::transform(given, start, &Pool::Axis::count);
  return b.reshape(result, sizes);
}

/// The maxima or the means of the windows. Null if TOSA has no such pool.
static Value lowerPool(ReduceOp op, Pool pool) {
  DType dtype = getDType(op);
  bool isMax = op.getCombiner() == Combiner::Max;
  if (isMax ? !isFloat(dtype) && dtype != DType::I8
            : !isFloat(dtype) || op.getCombiner() != Combiner::Sum)
    return {};
  Shape sizes = getShape(pool.input);
  for (auto [axis, length] : llvm::zip(pool.axes, sizes))
    if (axis.dilation != 1 || !axis.before.isConstant() || !axis.after.isConstant() ||
        (axis.getReach() <= axis.before).isTrue() ||
        // With a symbolic length, TOSA gives all the windows that fit.
        (!length.isConstant() &&
         axis.count != floorDiv(axis.before + length + axis.after - axis.size, axis.stride) + 1))
      return {};
  int64_t last = int64_t(sizes.size()) - 1;
  if (last < 2 || !pool.axes[0].keeps(sizes[0]))
    return {};
  int64_t channelAxis = pool.axes[last].keeps(sizes[last]) ? last : 1;
  if (!pool.axes[channelAxis].keeps(sizes[channelAxis]))
    return {};

  Rewriter b(op);
  Value result = b.shiftAxis(isMax ? pool.input : b.cast(pool.input, dtype), channelAxis, last);
  llvm::ArrayRef<Pool::Axis> spatial =
      llvm::ArrayRef(pool.axes).slice(channelAxis == 1 ? 2 : 1, last - 1);
  while (!spatial.empty()) {
    llvm::ArrayRef<Pool::Axis> some = spatial.take_back(2);
    spatial = spatial.drop_back(some.size());
    result = poolAxes(b, op.getCombiner(), result, 1 + int64_t(spatial.size()), some);
  }
  result = b.reorder(b.shiftAxis(b.cast(result, dtype), last, channelAxis), pool.order);
  return b.reshape(result, getShape(op));
}

/// A sum over the pixels of images that are stored with their channels last, as a pool of one
/// window.
static std::optional<Pool> findGlobalPool(ReduceOp op) {
  using Axes = llvm::ArrayRef<int64_t>;
  Shape sizes = getShape(op.getInput());
  auto permute = op.getInput().getDefiningOp<PermuteOp>();
  bool isPermuted = permute && permute.getOrder() == Axes{0, 3, 1, 2} && op.getAxes() == Axes{2, 3};
  if (!isPermuted && (sizes.size() != 4 || op.getAxes() != Axes{1, 2}))
    return std::nullopt;
  Pool pool{op.getInput(), {{sizes[0]}, {sizes[1]}, {sizes[2]}, {sizes[3]}}, {0, 1, 2, 3}};
  for (int64_t axis : op.getAxes()) {
    if (!sizes[axis].isConstant() || !(sizes[axis] > 0 && sizes[axis] <= maxKernelSize).isTrue())
      return std::nullopt;
    pool.axes[axis] = {.size = sizes[axis].getConstantTerm()};
  }
  return pool;
}

static double countTerms(ReduceOp op) {
  SymInt count = 1;
  for (int64_t axis : op.getAxes())
    count = count * getShape(op.getInput())[axis];
  return double(count.getConstant().value_or(0));
}

/// The sums of windows that are divided by the size of those are what TOSA's op gives.
static Value lowerMean(MapOp op) {
  llvm::SmallVector<Operation *> views;
  Operation *source = op.getOperand(0).getDefiningOp();
  for (; llvm::isa_and_present<ReshapeOp, PermuteOp>(source);
       source = source->getOperand(0).getDefiningOp())
    views.push_back(source);
  auto sum = llvm::dyn_cast_if_present<ReduceOp>(source);
  if (op.getKind() != MapKind::Div || !sum || sum.getCombiner() != Combiner::Sum)
    return {};
  std::optional<Pool> pool = findPool(sum);
  pool = pool ? pool : findGlobalPool(sum);
  auto divisor = pool ? ConstantEvaluator().findCoefficients(op.getOperand(1)) : std::nullopt;
  Value mean = pool && divisor && divisor->is(countTerms(sum)) ? lowerPool(sum, *pool) : Value();
  for (Rewriter b(op); Operation *view : llvm::reverse(views))
    mean = mean ? b.repeat(view, mean, getTensorType(view->getResult(0))) : mean;
  return mean;
}

void tosa::lowerPools(mlir::ModuleOp module) {
  rewriteOps(module, [](Operation *op) -> Value {
    if (auto map = mlir::dyn_cast<MapOp>(op))
      return lowerMean(map);
    auto reduce = mlir::dyn_cast<ReduceOp>(op);
    std::optional<Pool> pool = reduce ? findPool(reduce) : std::nullopt;
    Value result = pool ? lowerPool(reduce, *pool) : Value();
    if (!result || reduce.getCombiner() == Combiner::Max)
      return result;
    Rewriter b(op);
    return b.term(result) * countTerms(reduce);
  });
}

/// Which convolutions become kernels of their own, and the layouts of their operands.
#include "WholeConvolutions.h"

#include "Common/Rewrite/PanelLayout.h"
#include "Cpu/Convolution/Direct.h"
#include "Cpu/Convolution/Winograd.h"
#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/ConvolutionKernel.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

namespace {
class WholeConvolution {
public:
  WholeConvolution(ConvolutionOp op, const ConvolutionKernel &form, const Target &target)
      : op(op), form(form), target(target), builder(op.getLoc(), op),
        dtype(op.getType().getDType()), lanes(countLanes(target, dtype)),
        weight(llvm::map_to_vector(getTensorType(op.getWeight()).getSizes(),
                                   std::mem_fn(&SymInt::getConstantTerm))),
        taps(llvm::ArrayRef(weight).drop_front().drop_back()), channels(weight.back()),
        filters(weight.front() / form.groups), output(getTensorType(op.getOutput()).getShape()) {}

  Value rewrite(bool hasConstantWeight) {
    bool isForward = form.kind == ConvolutionKind::Forward;
    std::optional<LaneUse> use = chooseLaneUse(form.kind, form.groups, channels, filters, lanes);
    if (use && form.kind != ConvolutionKind::Transposed && suitsDirect(*use)) {
      Value image = use == LaneUse::Filters ? storeIfComputed(op.getImage())
                                            : storeChannelsLast(op.getImage());
      return isForward ? addForward(image, packForDirect(*use)) : addWeightGradient(image);
    }
    int64_t axes = isForward ? countWinogradAxes() : 0;
    if (axes == 0 || !repaysWinograd(axes, hasConstantWeight))
      return {};
    Value packed = packForWinograd({axes, choosePanelWidth(target, dtype, filters)});
    return addForward(storeChannelsLast(op.getImage()), packed);
  }

private:
  bool suitsDirect(LaneUse use) {
    // The products of one row of a window are unrolled.
    constexpr int64_t maxRowProducts = 64;
    if (!llvm::is_contained({DType::F32, DType::F64, DType::I32}, dtype) ||
        taps.back() * (use == LaneUse::Groups ? channels : 1) > maxRowProducts)
      return false;
    if (use != LaneUse::Filters)
      return use == LaneUse::Groups || isFloat(dtype);
    // Halves and bytes have dot products of their own. Without windows that overlap, each product
    // would load a pixel.
    bool reusesPixels =
        taps.back() > form.strides.back() && form.strides.back() % form.dilations.back() == 0;
    if (op.getLhs().getType().getDType() != dtype || !reusesPixels)
      return false;
    // A first layer's matmul would spend much of its time on copies of the image.
    constexpr int64_t maxFirstChannels = 4, maxFirstFilters = 128;
    return filters <= lanes || (channels <= maxFirstChannels && filters <= maxFirstFilters);
  }

  /// How many of the last axes Winograd's method can transform.
  int64_t countWinogradAxes() const {
    auto isSingle = [](Value operand) { return getTensorType(operand).getDType() == DType::F32; };
    if (!llvm::all_of(op->getOperands(), isSingle))
      return 0;
    int64_t count = 0;
    for (auto [own, stride] : llvm::zip(llvm::reverse(taps), llvm::reverse(form.strides))) {
      if (count == 2 || own != WinogradLayout::axisTaps || stride != 1)
        break;
      ++count;
    }
    return count;
  }

  /// A size that is only known at run time is taken to be large.
  bool repaysWinograd(int64_t axes, bool hasConstantWeight) const {
    // With fewer channels or filters, the transforms cost what the products save.
    int64_t leastChannels = axes == 2 ? 32 : 64;
    // With fewer patches the larger weights do, the more so if each call has to transform them.
    int64_t leastPatches = hasConstantWeight ? 16 : 32;
    // Beyond this, many windows of a patch may lie outside an image of unknown size.
    constexpr int64_t maxUsualDilation = 4;
    size_t first = taps.size() - axes;
    SymInt patches = product(llvm::ArrayRef(output).take_front(first + 1));
    double productsPerDirect = 1;
    for (size_t axis = first; axis < taps.size(); ++axis) {
      SymInt windows = output[axis + 1], count = countPatches(windows, form.dilations[axis]);
      if (!windows.isConstant() && form.dilations[axis] > maxUsualDilation)
        return false;
      patches = patches * count;
      double share = windows.isConstant()
                         ? double(*count.getConstant()) / double(*windows.getConstant())
                         : 1.0 / WinogradLayout::axisResults;
      productsPerDirect *= share * WinogradLayout::axisProducts / WinogradLayout::axisTaps;
    }
    return std::min(channels, filters) >= leastChannels && productsPerDirect < 0.75 &&
           !(patches < leastPatches).isTrue();
  }

  Value reshape(Value value, const Shape &sizes) {
    return ReshapeOp::create(builder, getTensorType(value).with(sizes), value);
  }

  Value packForDirect(LaneUse use) {
    Value matrix = reshape(op.getWeight(), {weight.front(), op.getDepth()});
    matrix = use == LaneUse::Channels
                 ? reshape(matrix, {filters * floorDiv(op.getDepth(), channels), channels})
                 : PermuteOp::create(builder, matrix, {1, 0});
    // Sums of f32 are faster than those of integers, and exact while they stay below 2^24.
    constexpr int64_t maxExactByteProducts = 256;
    TensorType type = getTensorType(matrix);
    bool isExact =
        getByteSize(type.getDType()) == 1 && (op.getDepth() <= maxExactByteProducts).isTrue();
    return PanelLayout{lanes}.pack(
        builder, CastOp::create(builder, type.with(isExact ? DType::F32 : dtype), matrix));
  }

  Value packForWinograd(const WinogradLayout &layout) {
    SymInt depth = floorDiv(op.getDepth(), layout.countTaps());
    Value apart = reshape(op.getWeight(), {form.groups, filters, floorDiv(depth, channels),
                                           layout.countTaps(), channels});
    return layout.pack(builder, reshape(PermuteOp::create(builder, apart, {0, 2, 4, 3, 1}),
                                        {form.groups, op.getDepth(), filters}));
  }

  /// The templates read each pixel several times, in vectors of channels.
  Value storeChannelsLast(Value image) {
    return StridedView::of(image).strides.back() == 1 ? image
                                                      : MaterializeOp::create(builder, image);
  }

  /// A broadcast straight from memory takes no arithmetic.
  Value storeIfComputed(Value image) {
    return skipViews(image).getDefiningOp<CastOp>() ? MaterializeOp::create(builder, image) : image;
  }

  Value addConvolution(TensorType type, Value lhs, Value rhs, Value packed, SymInt groups) {
    return ConvolutionOp::create(builder, type, form.kind, lhs, rhs, packed, op.getStrides(),
                                 op.getDilations(), op.getBefore(), op.getAfter(), groups,
                                 /*channelsFirst=*/false);
  }

  Value addForward(Value image, Value packed) {
    return addConvolution(op.getType(), image, op.getWeight(), packed, form.groups);
  }

  /// Into how many parts the batch is cut, so that threads have more to share than the filters.
  int64_t countBatchParts() const {
    constexpr int64_t maxParts = 16, leastPixels = 512;
    std::optional<int64_t> batch = output.front().getConstant();
    // A vector must not straddle two parts.
    if (!batch || weight.front() % lanes != 0)
      return 1;
    SymInt pixels = product(llvm::ArrayRef(output).drop_back());
    int64_t parts = std::max<int64_t>(std::min(*batch, maxParts), 1);
    while (parts > 1 && (*batch % parts != 0 || (pixels < parts * leastPixels).isTrue()))
      --parts;
    return parts;
  }

  /// Makes further channels of the parts of the batch.
  Value moveBatchParts(Value images, int64_t parts) {
    Shape sizes = getTensorType(images).getShape();
    sizes.front() = floorDiv(sizes.front(), parts);
    Shape apart = sizes;
    apart.insert(apart.begin(), parts);
    auto order = llvm::to_vector(llvm::seq<int64_t>(1, int64_t(apart.size())));
    order.insert(order.end() - 1, 0);
    sizes.back() = sizes.back() * parts;
    return reshape(PermuteOp::create(builder, reshape(images, apart), order), sizes);
  }

  Value addWeightGradient(Value image) {
    int64_t parts = countBatchParts();
    Shape sizes = op.getType().getShape();
    sizes.front() = sizes.front() * parts;
    image = moveBatchParts(image, parts);
    Value gradient = moveBatchParts(storeChannelsLast(op.getOutput()), parts);
    Value sums =
        addConvolution(op.getType().with(sizes), image, gradient, Value(), form.groups * parts);
    if (parts == 1)
      return sums;
    // With the filters last, the template and the sum over the parts both work in whole vectors.
    Value stored = MaterializeOp::create(
        builder, PermuteOp::create(builder, reshape(sums, {parts, weight.front(), op.getDepth()}),
                                   {0, 2, 1}));
    Value total = ReduceOp::create(builder, op.getType().with({op.getDepth(), weight.front()}),
                                   Combiner::Sum, stored, 0);
    return reshape(PermuteOp::create(builder, total, {1, 0}), op.getType().getShape());
  }

  ConvolutionOp op;
  const ConvolutionKernel &form;
  const Target &target;
  mlir::ImplicitLocOpBuilder builder;
  DType dtype;
  int64_t lanes;
  llvm::SmallVector<int64_t> weight;
  llvm::ArrayRef<int64_t> taps;
  /// Of one group.
  int64_t channels, filters;
  Shape output;
};
} // namespace

Value codegen::keepWhole(ConvolutionOp op, bool hasConstantWeight, const Target &target) {
  std::optional<ConvolutionKernel> form = ConvolutionKernel::of(op);
  return form ? WholeConvolution(op, *form, target).rewrite(hasConstantWeight) : Value();
}

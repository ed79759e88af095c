#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

template <typename... Parts>
static Shape concat(const Parts &...parts) {
  Shape all;
  (llvm::append_range(all, llvm::ArrayRef<SymInt>(parts)), ...);
  return all;
}

static llvm::SmallVector<int64_t> getAxes(int64_t first, int64_t end) {
  return llvm::to_vector(llvm::seq(first, end));
}

static Shape without(Shape sizes, size_t axis) {
  sizes.erase(sizes.begin() + axis);
  return sizes;
}

StridedView StridedView::of(Value value) {
  Shape sizes = getTensorType(value).getShape(), variables = getVariables(".i", sizes);
  auto [source, position] = findElement(value, variables);
  auto getPosition = [&](SymInt moved) {
    return position.substitute([&](SymInt symbol) {
      return llvm::is_contained(variables, symbol) ? SymInt(symbol == moved) : symbol;
    });
  };
  StridedView view{source, getPosition(0), getRowMajorStrides(sizes)};
  SymInt linear = view.offset;
  for (auto [variable, stride] : llvm::zip(variables, view.strides)) {
    if (variable.isSymbol())
      stride = getPosition(variable) - view.offset;
    linear = linear + variable * stride;
  }
  return linear == position ? view : StridedView{value, 0, getRowMajorStrides(sizes)};
}

ConvolutionExpander::ConvolutionExpander(ConvolutionOp op, ConvolutionCopies copies)
    : op(op), copies(copies), builder(op.getLoc(), op), rank(op.getType().getRank()) {
  channelAxis = op.getChannelsFirst() ? 1 : rank - 1;
  sizes = {without(getTensorType(op.getOutput()).getShape(), channelAxis), op.getKernelSizes(),
           getTensorType(op.getImage()).getSizes()[channelAxis]};
  llvm::ArrayRef<SymInt> weight = getTensorType(op.getWeight()).getSizes();
  channels = weight.back();
  filters = floorDiv(weight.front(), op.getGroups());
}

Value ConvolutionExpander::expand() {
  switch (op.getKind()) {
  case ConvolutionKind::Forward:
    return op.isDepthwise() ? expandDepthwiseForward() : expandForward();
  case ConvolutionKind::Transposed:
    return expandTransposed();
  default:
    return op.isDepthwise() ? expandDepthwiseWeightGradient() : expandWeightGradient();
  }
}

Value ConvolutionExpander::expandForward() {
  Value patches = getPatchMatrices();
  Value products = multiplyMatrices(patches, moveAxis(getWeightMatrices(), 1, 2));
  return reshape(moveAxis(products, 0, 1), op.getType().getShape());
}

Value ConvolutionExpander::expandTransposed() {
  Shape windows = concat(sizes.batchAndWindows, sizes.kernel, sizes.channel);
  Shape ones(rank - 2, 1);
  if (op.isDepthwise()) {
    Value output =
        spread(widen(op.getOutput()), concat(sizes.batchAndWindows, ones, sizes.channel), windows);
    Value weight = spread(moveAxis(getDepthwiseWeight(), 0, rank - 1),
                          concat(Shape(rank - 1, 1), sizes.kernel, sizes.channel), windows);
    return addUpWindows(MapOp::create(builder, MapKind::Mul, {output, weight}));
  }
  Value output = getOutputMatrices();
  Value patches =
      reshape(multiplyMatrices(output, getWeightMatrices()),
              {op.getGroups(), product(sizes.batchAndWindows), product(sizes.kernel), channels});
  return addUpWindows(reshape(moveAxis(patches, 0, 2), windows));
}

Value ConvolutionExpander::expandWeightGradient() {
  Value output = moveAxis(getOutputMatrices(), 1, 2);
  return reshape(multiplyMatrices(output, getPatchMatrices()), op.getType().getShape());
}

/// A matmul for each single channel would be slower than a plain loop.
Value ConvolutionExpander::expandDepthwiseForward() {
  Shape all = concat(op.getType().getShape(), sizes.kernel),
        own = concat(Shape(rank, 1), sizes.kernel);
  own[channelAxis] = sizes.channel;
  Value windows = widen(moveAxis(getWindows(), all.size() - 1, channelAxis));
  Value products =
      MapOp::create(builder, MapKind::Mul, {windows, spread(getDepthwiseWeight(), own, all)});
  return ReduceOp::create(builder, op.getType(), Combiner::Sum, products,
                          getAxes(rank, all.size()));
}

Value ConvolutionExpander::expandDepthwiseWeightGradient() {
  Value windows = widen(getWindows());
  Value output = spread(moveAxis(widen(op.getOutput()), channelAxis, rank - 1),
                        concat(sizes.batchAndWindows, Shape(rank - 2, 1), sizes.channel),
                        getTensorType(windows).getShape());
  Value sums = ReduceOp::create(
      builder, op.getType().with(concat(sizes.kernel, sizes.channel)), Combiner::Sum,
      MapOp::create(builder, MapKind::Mul, {windows, output}), getAxes(0, rank - 1));
  return reshape(moveAxis(sums, rank - 2, 0), op.getType().getShape());
}

Value ConvolutionExpander::getPaddedImage() {
  Value image = op.getImage();
  Shape padded = getTensorType(image).getShape(), starts(rank, 0);
  size_t firstSpatialAxis = op.getChannelsFirst() ? 2 : 1;
  for (auto [axis, before, after] : llvm::enumerate(op.getBefore(), op.getAfter())) {
    starts[firstSpatialAxis + axis] = before;
    padded[firstSpatialAxis + axis] = before + padded[firstSpatialAxis + axis] + after;
  }
  TensorType type = getTensorType(image).with(padded);
  if (type != image.getType())
    return InsertOp::create(builder, type, makeZeros(type), image, starts, Shape(rank, 1));
  return copies.image ? MaterializeOp::create(builder, image) : image;
}

ConvolutionExpander::WindowAxes ConvolutionExpander::getWindowStrides(const Shape &imageStrides) {
  Shape batchAndSpatial = without(imageStrides, channelAxis);
  WindowAxes strides{{batchAndSpatial[0]}, {}, imageStrides[channelAxis]};
  for (auto [own, stride, dilation] :
       llvm::zip(llvm::drop_begin(batchAndSpatial), op.getStrides(), op.getDilations())) {
    strides.batchAndWindows.push_back(own * stride);
    strides.kernel.push_back(own * dilation);
  }
  return strides;
}

/// [batch, windows..., kernel..., groups * channels].
Value ConvolutionExpander::getWindows() {
  Value image = getPaddedImage();
  // Views go into the strides, where symbolic sizes need no division to undo them.
  StridedView view = StridedView::of(image);
  WindowAxes strides = getWindowStrides(view.strides);
  return StridedOp::create(
      builder,
      getTensorType(image).with(concat(sizes.batchAndWindows, sizes.kernel, sizes.channel)),
      view.source, view.offset, concat(strides.batchAndWindows, strides.kernel, strides.channel));
}

/// [groups, batch * windows, kernel * channels].
Value ConvolutionExpander::getPatchMatrices() {
  Value windows = getWindows();
  if (copies.patches)
    windows = MaterializeOp::create(builder, windows);
  SymInt rows = product(sizes.batchAndWindows), groups = op.getGroups();
  return reshape(moveAxis(reshape(windows, {rows, product(sizes.kernel), groups, channels}), 2, 0),
                 {groups, rows, op.getDepth()});
}

/// [groups, filters, kernel * channels].
Value ConvolutionExpander::getWeightMatrices() {
  return reshape(op.getWeight(), {op.getGroups(), filters, op.getDepth()});
}

/// [groups, batch * windows, filters].
Value ConvolutionExpander::getOutputMatrices() {
  return moveAxis(
      reshape(op.getOutput(), {product(sizes.batchAndWindows), op.getGroups(), filters}), 1, 0);
}

/// [groups, kernel..., 1], in the compute type.
Value ConvolutionExpander::getDepthwiseWeight() {
  Value weight = widen(op.getWeight());
  if (!copies.depthwiseWeight)
    return weight;
  return moveAxis(MaterializeOp::create(builder, moveAxis(weight, 0, rank - 1)), rank - 1, 0);
}

/// The transpose of `getWindows`: each element of the image is the sum of the values that fall on
/// it.
Value ConvolutionExpander::addUpWindows(Value values) {
  Shape pixels = without(op.getType().getShape(), channelAxis), starts(rank, 0);
  for (auto [axis, before, after] : llvm::enumerate(op.getBefore(), op.getAfter())) {
    starts[axis + 1] = before;
    pixels[axis + 1] = before + pixels[axis + 1] + after;
  }
  // Each index moves all the channels of a pixel, which lie side by side.
  TensorType indexType = op.getType().with(DType::I64);
  WindowAxes strides = getWindowStrides(getRowMajorStrides(concat(pixels, SymInt(1))));
  Value places =
      StridedOp::create(builder, indexType.with(concat(sizes.batchAndWindows, sizes.kernel)),
                        IotaOp::create(builder, indexType.with({product(pixels)})), SymInt(0),
                        concat(strides.batchAndWindows, strides.kernel));
  TensorType type = op.getType().with({product(pixels), sizes.channel});
  Value sums = ScatterOp::create(builder, type, Combiner::Sum, makeZeros(type), values, places);
  return SliceOp::create(builder, op.getType(), reshape(sums, concat(pixels, sizes.channel)),
                         starts, Shape(rank, 1));
}

Value ConvolutionExpander::reshape(Value value, const Shape &to) {
  TensorType type = getTensorType(value).with(to);
  return type == value.getType() ? value : ReshapeOp::create(builder, type, value);
}

/// Gives `value` the sizes `own`, and broadcasts those.
Value ConvolutionExpander::spread(Value value, const Shape &own, const Shape &to) {
  return BroadcastOp::create(builder, getTensorType(value).with(to), reshape(value, own));
}

Value ConvolutionExpander::moveAxis(Value value, size_t from, size_t to) {
  llvm::SmallVector<int64_t> order = getAxes(0, getTensorType(value).getRank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return from == to ? value : PermuteOp::create(builder, value, order);
}

Value ConvolutionExpander::widen(Value value) {
  TensorType type = getTensorType(value).with(op.getType().getDType());
  return type == value.getType() ? value : CastOp::create(builder, type, value);
}

Value ConvolutionExpander::makeZeros(TensorType type) {
  Value zero = ConstantOp::create(builder, type.with(Shape()), 0);
  return spread(zero, Shape(type.getRank(), 1), type.getShape());
}

Value ConvolutionExpander::multiplyMatrices(Value lhs, Value rhs) {
  Shape result = getTensorType(lhs).getShape();
  result.back() = getTensorType(rhs).getSizes().back();
  return MatmulOp::create(builder, op.getType().with(result), lhs, rhs);
}

std::unique_ptr<mlir::Pass> core::createExpandConvolutionsPass() {
  return makePass("rushlight-expand-convolutions", "Spell out convolutions in other primitives",
                  [](mlir::ModuleOp module) {
                    module.walk([](ConvolutionOp op) {
                      op.replaceAllUsesWith(ConvolutionExpander(op).expand());
                      op.erase();
                    });
                  });
}

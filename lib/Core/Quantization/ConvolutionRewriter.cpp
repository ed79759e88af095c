/// Integer products for convolutions, whose left rows are the windows of a padded image.
#include "KnownValues.h"
#include "ProductRewriter.h"

using namespace rushlight;
using namespace rushlight::core;
using enum MapKind;
using mlir::Value;

namespace {
class ConvolutionRewriter final : public ProductRewriter {
public:
  ConvolutionRewriter(ConvolutionOp op, ProductContext &context)
      : ProductRewriter(op, context), original(op), depth(op.getDepth()) {}

private:
  SymInt getDepth() override { return depth; }
  llvm::SmallVector<int64_t> getFixedAxes(size_t) override {
    return llvm::to_vector(llvm::seq<int64_t>(1, getRank()));
  }
  int64_t getRank() const { return type.getRank(); }

  std::optional<int64_t> getOuterAxis(size_t side) override {
    return side == 0 ? std::optional(0) : std::nullopt;
  }

  bool isPadded() {
    auto isZero = [](SymInt count) { return count == 0; };
    return !llvm::all_of(original.getBefore(), isZero) ||
           !llvm::all_of(original.getAfter(), isZero);
  }

  /// The padding must have a code.
  bool accepts(const Dequantized &image) override { return !isPadded() || hasByteZeroPoint(image); }

  Value align(size_t side, Value parameter) override {
    Shape sizes = getTensorType(parameter).getShape();
    if (side == 1)
      std::swap(sizes.front(), sizes.back());
    return builder.reshape(parameter, sizes);
  }

  Value multiply(Factor &image, Factor &weight) override;
  Value sumCodes(size_t side, Value codes) override;
  Value spreadOverGroups(Value sums) override;
  bool hasNarrowGroups();
  Value getCodeOfZero(const Factor &image);
  Value pad(Value image, Value padding);
  Value joinBytes(llvm::ArrayRef<Value> bytes);
  void addFourthChannel(Factor &image, Factor &weight);

  ConvolutionOp original;
  SymInt depth;
};
} // namespace

Value ConvolutionRewriter::getCodeOfZero(const Factor &image) {
  TensorType scalar = getTensorType(image.codes).with(Shape(getRank(), 1));
  std::optional<double> zero = image.zeroPoint ? findConstant(image.zeroPoint) : 0;
  return zero ? builder.fill(scalar, *zero) : builder.cast(image.zeroPoint, scalar.getDType());
}

Value ConvolutionRewriter::pad(Value image, Value padding) {
  Shape sizes = getTensorType(image).getShape(), starts(getRank(), 0);
  for (auto [axis, before, after] : llvm::enumerate(original.getBefore(), original.getAfter())) {
    starts[axis + 1] = before;
    sizes[axis + 1] = before + sizes[axis + 1] + after;
  }
  return InsertOp::create(builder, getTensorType(image).with(sizes),
                          builder.broadcast(padding, sizes), image, starts, Shape(getRank(), 1));
}

/// The i32 whose bytes in memory are these.
Value ConvolutionRewriter::joinBytes(llvm::ArrayRef<Value> bytes) {
  Value word;
  for (Value byte : llvm::reverse(bytes)) {
    byte = builder.cast(builder.cast(byte, DType::U8), DType::I32);
    word = word ? builder.map(Add, builder.map(Mul, word, 256), byte) : byte;
  }
  return word;
}

/// Dot products take four bytes at a time. With a fourth channel that stands for 0, they can read
/// the windows of a colour image where they lie, and vectors of whole pixels can interleave its
/// planes. This also pads the image.
void ConvolutionRewriter::addFourthChannel(Factor &image, Factor &weight) {
  auto withChannels = [](Value value, SymInt count) {
    Shape sizes = getTensorType(value).getShape();
    sizes.back() = count;
    return getTensorType(value).with(sizes);
  };
  Shape starts(getRank(), 0), steps(getRank(), 1);
  TensorType wider = withChannels(weight.codes, 4);
  weight.codes =
      MaterializeOp::create(builder, InsertOp::create(builder, wider, builder.fill(wider, 0),
                                                      weight.codes, starts, steps));
  depth = product(wider.getSizes().drop_front());

  Value zero = getCodeOfZero(image);
  llvm::SmallVector<Value> planes(4, zero);
  Value padding = joinBytes(planes);
  for (int64_t channel = 0; channel < 3; ++channel) {
    starts.back() = channel;
    planes[channel] =
        SliceOp::create(builder, withChannels(image.codes, 1), image.codes, starts, steps);
  }
  Value pixels = pad(joinBytes(planes), padding);
  image.codes = BitcastOp::create(builder, withChannels(pixels, 4).with(getDType(zero)), pixels);
}

/// Such as a depthwise convolution. Its sums are too short for dot products, and the sums of its
/// windows would be as much work again. So only its image stays in bytes, and is read as floats.
bool ConvolutionRewriter::hasNarrowGroups() {
  constexpr int64_t maxChannels = 8;
  return original.getGroups() != 1 &&
         (getTensorType(original.getWeight()).getSizes().back() <= maxChannels).isTrue();
}

Value ConvolutionRewriter::multiply(Factor &image, Factor &weight) {
  DType dtype = hasNarrowGroups() && isFloat(type.getDType()) ? type.getDType() : DType::I32;
  if (isFloat(dtype)) {
    weight.codes = builder.cast(weight.codes, dtype);
    if (Value zeroPoint = std::exchange(weight.zeroPoint, {}))
      weight.codes = builder.map(Sub, weight.codes, align(1, zeroPoint));
    weight.codes = MaterializeOp::create(builder, weight.codes);
  }
  bool isColour = getTensorType(image.codes).getSizes().back() == 3 && original.getGroups() == 1 &&
                  hasByteZeroPoint(image.found);
  bool padsFirst = isColour || (isPadded() && (image.zeroPoint || weight.zeroPoint));
  if (isColour)
    addFourthChannel(image, weight);
  else if (padsFirst)
    image.codes = pad(image.codes, getCodeOfZero(image));
  Value read = isFloat(dtype) ? builder.cast(image.codes, dtype) : image.codes;
  auto product = mlir::cast<ConvolutionOp>(builder.clone(*op));
  product.getLhsMutable().set(read);
  product.getRhsMutable().set(weight.codes);
  product.getResult().setType(type.with(dtype));
  if (padsFirst) {
    product.setBefore(Shape(getRank() - 2, 0));
    product.setAfter(Shape(getRank() - 2, 0));
  }
  return product;
}

Value ConvolutionRewriter::sumCodes(size_t side, Value codes) {
  if (side == 1) {
    Value wide = isFloat(getDType(codes)) ? codes : builder.cast(codes, DType::I32);
    return align(1, builder.reduce(Combiner::Sum, wide, getFixedAxes(1)));
  }

  // The windows are [batch, windows..., groups, kernel..., channels].
  TensorType image = getTensorType(codes);
  Shape own = getRowMajorStrides(image.getShape()), sizes = type.getShape(), strides = own;
  SymInt groups = original.getGroups(), channels = floorDiv(image.getSizes().back(), groups);
  sizes.front() = image.getSizes().front();
  sizes.back() = groups;
  strides.back() = channels;
  Shape pixels = sizes;
  for (auto [axis, size, stride, dilation] :
       llvm::enumerate(original.getKernelSizes(), original.getStrides(), original.getDilations())) {
    strides[axis + 1] = own[axis + 1] * stride;
    sizes.push_back(size);
    strides.push_back(own[axis + 1] * dilation);
  }
  sizes.push_back(channels);
  strides.push_back(1);
  Value windows = StridedOp::create(builder, image.with(sizes), codes, SymInt(0), strides);
  Value sums = builder.reduce(Combiner::Sum, builder.cast(windows, DType::I32),
                              llvm::to_vector(llvm::seq<int64_t>(getRank(), sizes.size())));
  return builder.reshape(sums, pixels);
}

Value ConvolutionRewriter::spreadOverGroups(Value sums) {
  if (original.getGroups() == 1)
    return sums;
  Shape single = getTensorType(sums).getShape(), spread = single;
  single.push_back(1);
  spread.push_back(floorDiv(type.getSizes().back(), original.getGroups()));
  return builder.reshape(builder.broadcast(builder.reshape(sums, single), spread), type.getShape());
}

void core::rewriteConvolution(ConvolutionOp op, ProductContext &context) {
  ConvolutionRewriter(op, context).run();
}

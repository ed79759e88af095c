/// With a for the left codes and w for the right ones, za and zw for their zero points, and sums
/// that run over a depth of k:
///
///   sum((a - za) * (w - zw)) = sum(a * w) - za * sum(w) - zw * (sum(a) - k * za)
///
/// The first term is a product of bytes. All else is left to its epilogue, along with the scales.
#include "Dequantized.h"
#include "Fusion/Candidates.h"
#include "KnownValues.h"
#include "Transforms/UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::core;
using enum MapKind;
using mlir::Operation;
using mlir::Value;

using Axes = llvm::SmallVector<int64_t>;

static DType getDType(Value value) { return getTensorType(value).getDType(); }

namespace {
/// What all the products of a function share.
struct Context {
  llvm::DenseSet<Value> loadTimeValues;
  /// Of the symbols that the pass has defined in the module.
  size_t &symbolCount;

  /// Whether the program is given the value, as opposed to computing it from its inputs.
  bool isGiven(Value value) const {
    return loadTimeValues.contains(value) || !value.getDefiningOp();
  }
};

/// One operand. Its parameters broadcast to the product.
struct Factor {
  Dequantized found;
  Value codes, zeroPoint;
  llvm::SmallVector<Value> scales;
};

/// Rewrites one matmul or convolution. A subclass says where the depth of each operand is.
class Rewriter {
public:
  Rewriter(Operation *op, Context &context)
      : op(op), type(getTensorType(op->getResult(0))), builder(op), context(context) {}
  virtual ~Rewriter() = default;

  void run();

protected:
  virtual SymInt getDepth() = 0;
  /// The axes along which the parameters of an operand must not change.
  virtual Axes getFixedAxes(size_t side) = 0;
  virtual bool accepts(const Dequantized & /*left*/) { return true; }
  /// Gives a parameter with the axes of its operand those of the product.
  virtual Value align(size_t /*side*/, Value parameter) { return parameter; }
  /// The product of the codes. It may replace them by those that `sumCodes` should get.
  virtual Value multiply(Factor &left, Factor &right) = 0;
  /// The sums along the depth, with the axes of the product.
  virtual Value sumCodes(size_t side, Value codes) = 0;
  /// Gives each column of the product its sum of left codes, where groups of them share one.
  virtual Value spreadOverGroups(Value sums) { return sums; }
  /// The axis of an operand that is the same axis of its sums, and that may be left empty.
  virtual std::optional<int64_t> getOuterAxis(size_t side) = 0;

  static bool hasByteZeroPoint(const Dequantized &operand);

  Operation *op;
  TensorType type;
  TensorBuilder builder;

private:
  bool canOverflow(const Dequantized &left, const Dequantized &right);
  Factor buildFactor(size_t side, Dequantized found);
  Value sumCodesIfNeeded(size_t side, const Factor &own, const Factor &other);
  Value applyScales(Value sums, const Factor &left, const Factor &right);

  Context &context;
};

class MatmulRewriter final : public Rewriter {
public:
  using Rewriter::Rewriter;

private:
  SymInt getDepth() override { return getTensorType(op->getOperand(0)).getSizes().back(); }
  Axes getFixedAxes(size_t side) override { return {type.getRank() - 1 - int64_t(side)}; }
  std::optional<int64_t> getOuterAxis(size_t side) override { return type.getRank() - 2 + side; }

  Value multiply(Factor &left, Factor &right) override {
    return MatmulOp::create(builder, type.with(DType::I32), left.codes, right.codes);
  }

  Value sumCodes(size_t side, Value codes) override {
    return builder.reduce(Combiner::Sum, builder.cast(codes, DType::I32), getFixedAxes(side));
  }
};

/// For a forward convolution with its channels last.
class ConvolutionRewriter final : public Rewriter {
public:
  ConvolutionRewriter(ConvolutionOp op, Context &context)
      : Rewriter(op, context), original(op), depth(op.getDepth()) {}

private:
  SymInt getDepth() override { return depth; }
  Axes getFixedAxes(size_t) override { return llvm::to_vector(llvm::seq<int64_t>(1, getRank())); }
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

/// Whether the zero point is known to be one of the codes. Its term is then exact in integers.
bool Rewriter::hasByteZeroPoint(const Dequantized &operand) {
  if (!operand.zeroPoint)
    return true;
  Value zero = operand.zeroPoint->viewed.source;
  Bounds bounds = findBounds(zero);
  if (operand.zeroPoint->isInverted)
    bounds = {-bounds.greatest, -bounds.least};
  std::optional<double> constant = findConstant(zero);
  bool isWhole = constant ? *constant == std::trunc(*constant) : isInteger(getDType(zero));
  return isWhole && getBounds(getDType(operand.codes.source)).contains(bounds);
}

/// The terms may wrap on the way, but the sum that leaves the integers must be true.
bool Rewriter::canOverflow(const Dequantized &left, const Dequantized &right) {
  // The product that it replaces wraps in the same way.
  if (isInteger(type.getDType()) && type.getDType() != DType::I64)
    return false;
  auto getMagnitude = [](const Dequantized &operand) {
    return operand.zeroPoint || getDType(operand.codes.source) == DType::U8 ? 255 : 128;
  };
  return !(getDepth() <= INT32_MAX / (getMagnitude(left) * getMagnitude(right))).isTrue();
}

Factor Rewriter::buildFactor(size_t side, Dequantized found) {
  Factor factor{.found = found, .codes = builder.applyViews(found.codes)};
  DType dtype = type.getDType();
  if (found.zeroPoint) {
    bool isExact = hasByteZeroPoint(found);
    Value zero = align(side, found.build(builder, *found.zeroPoint));
    zero = builder.cast(zero, isExact ? DType::I32 : dtype);
    factor.zeroPoint = found.zeroPoint->isInverted ? MapOp::create(builder, Neg, zero) : zero;
    // Terms that are subtracted as floats should be small, lest their roundings show.
    if (!isExact && side == 1 && getDType(factor.codes) == DType::U8) {
      factor.codes = builder.cast(builder.map(Xor, factor.codes, 128), DType::I8);
      factor.zeroPoint = builder.map(Sub, factor.zeroPoint, 128);
    }
  }
  for (const Parameter &parameter : found.scales) {
    Value scale = builder.cast(align(side, found.build(builder, parameter)), dtype);
    if (parameter.isInverted)
      scale = builder.map(Div, builder.fill(getTensorType(scale), 1), scale);
    // An infinite input makes a dynamic scale infinite, and most codes the zero point. Their
    // products are NaN, whatever the sum of the codes is.
    if (!context.isGiven(parameter.viewed.source))
      scale = builder.map(Add, scale, builder.map(Sub, scale, scale));
    factor.scales.push_back(scale);
  }
  return factor;
}

/// Symmetric weights come with zero points all the same, which are only seen to be 0 once they are
/// loaded. The sums that they multiply are then left undefined, by a kernel that has no items.
Value Rewriter::sumCodesIfNeeded(size_t side, const Factor &own, const Factor &other) {
  Value zero = other.found.zeroPoint->viewed.source;
  std::optional<int64_t> axis = getOuterAxis(side);
  if (!axis || findConstant(zero) || !context.isGiven(zero) ||
      context.loadTimeValues.contains(own.found.codes.source))
    return sumCodes(side, own.codes);

  Value any = builder.reduce(Combiner::Max, builder.cast(other.zeroPoint, DType::Bool),
                             llvm::to_vector(llvm::seq(type.getRank())));
  SymInt isNeeded = SymInt::symbol(format("asymmetric{}", context.symbolCount++), 0, 1);
  ReadOp::create(
      builder, isNeeded,
      MaterializeOp::create(builder, builder.cast(builder.reshape(any, {}), DType::I64)));

  TensorType codes = getTensorType(own.codes);
  Shape sizes = codes.getShape(), starts(sizes.size(), 0), steps(sizes.size(), 1);
  SymInt count = std::exchange(sizes[*axis], sizes[*axis] * isNeeded);
  Value sums =
      sumCodes(side, SliceOp::create(builder, codes.with(sizes), own.codes, starts, steps));
  sizes = getTensorType(sums).getShape();
  sizes[*axis] = count;
  TensorType whole = getTensorType(sums).with(sizes);
  return InsertOp::create(builder, whole, UndefinedOp::create(builder, whole), sums, starts, steps);
}

/// Scales are multiplied by each other first, where that makes neither larger.
Value Rewriter::applyScales(Value sums, const Factor &left, const Factor &right) {
  llvm::SmallVector<Value> merged;
  for (Value scale : llvm::concat<const Value>(left.scales, right.scales)) {
    Value *partner = llvm::find_if(merged, [&](Value other) {
      Shape joint = getJointSizes(scale, other);
      return joint == getTensorType(scale).getShape() || joint == getTensorType(other).getShape();
    });
    if (partner == merged.end())
      merged.push_back(scale);
    else
      *partner = builder.map(Mul, *partner, scale);
  }
  for (Value scale : merged)
    sums = builder.map(Mul, sums, scale);
  return sums;
}

void Rewriter::run() {
  std::optional<Dequantized> lhs = Dequantized::match(op->getOperand(0), getFixedAxes(0)),
                             rhs = Dequantized::match(op->getOperand(1), getFixedAxes(1));
  if (!lhs || !rhs || !accepts(*lhs) || !(getDepth() > 0).isTrue() || canOverflow(*lhs, *rhs))
    return;
  DType dtype = type.getDType();
  if (isInteger(dtype) && !(hasByteZeroPoint(*lhs) && hasByteZeroPoint(*rhs)))
    return;

  Factor left = buildFactor(0, *lhs), right = buildFactor(1, *rhs);
  Value sums = multiply(left, right);
  // A zero point that is not an integer takes the sums into floats.
  auto subtract = [&](Value from, Value zeroPoint, Value factor) {
    DType common = getDType(from) == getDType(zeroPoint) && getDType(from) == getDType(factor)
                       ? getDType(from)
                       : dtype;
    return builder.contract(Sub, builder.cast(from, common),
                            builder.map(Mul, builder.cast(zeroPoint, common), factor));
  };
  if (left.zeroPoint)
    sums = subtract(sums, left.zeroPoint, sumCodesIfNeeded(1, right, left));
  if (right.zeroPoint) {
    Value leftSums = sumCodesIfNeeded(0, left, right);
    if (left.zeroPoint) {
      TensorType scalar = type.with(Shape());
      Value depth = SizeOp::create(builder, scalar.with(DType::I64), getDepth());
      depth = builder.reshape(builder.cast(depth, DType::I32), Shape(type.getRank(), 1));
      leftSums = subtract(leftSums, left.zeroPoint, depth);
    }
    // Stored in their final form, they cost the epilogue one multiply-add.
    if (getDType(right.zeroPoint) != getDType(sums) || isFloat(getDType(sums)))
      leftSums = builder.cast(leftSums, dtype);
    sums =
        subtract(sums, right.zeroPoint, spreadOverGroups(MaterializeOp::create(builder, leftSums)));
  }
  op->getResult(0).replaceAllUsesWith(applyScales(builder.cast(sums, dtype), left, right));
}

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

/// The two matmuls of each attention. They stay in floats, as only then do they share a kernel.
static OpSet findAttentionMatmuls(mlir::Block &body, const Context &context) {
  OpSet found;
  llvm::SmallVector<Operation *> pending;
  for (Operation *second : llvm::make_first_range(findAttentionCandidates(body)))
    if (getTensorType(second->getResult(0)).getRank() > 2 &&
        !context.loadTimeValues.contains(skipViews(second->getOperand(1)))) {
      found.insert(second);
      pending.push_back(second->getOperand(0).getDefiningOp());
    }
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (op && found.insert(op).second &&
        mlir::isa<MapOp, CastOp, ReduceOp, ReshapeOp, BroadcastOp>(op))
      for (Value operand : op->getOperands())
        pending.push_back(operand.getDefiningOp());
  }
  return found;
}

static void recognizeIntegerProducts(mlir::Block &body, size_t &symbolCount) {
  auto givesBytes = [](Value value) { return isByte(getDType(value)); };
  if (llvm::none_of(body,
                    [&](Operation &op) { return llvm::any_of(op.getOperands(), givesBytes); }))
    return;
  Context context{findLoadTimeValues(body), symbolCount};
  OpSet attention = findAttentionMatmuls(body, context);
  for (Operation &op : body) {
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (!matmul.isPacked() && !(attention.contains(matmul) && isFloat(getDType(matmul))))
        MatmulRewriter(matmul, context).run();
    } else if (auto convolution = mlir::dyn_cast<ConvolutionOp>(op)) {
      if (convolution.getKind() == ConvolutionKind::Forward && !convolution.getChannelsFirst())
        ConvolutionRewriter(convolution, context).run();
    }
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createIntegerProductsPass() {
  return makePass("rushlight-integer-products", "Multiply dequantised bytes as integers",
                  [](mlir::ModuleOp module) {
                    size_t symbolCount = 0;
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      recognizeIntegerProducts(function.front(), symbolCount);
                  });
}

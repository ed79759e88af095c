/// Convolutions and matmuls as TOSA's.
#include "Constants.h"
#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/IntegerRange.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;
using Integers = llvm::SmallVector<int64_t>;

/// TOSA has no groups, so each is an op. With more than this many, one matmul serves better.
static constexpr int64_t maxGroups = 64;

namespace {
/// An operand of a product: floats, or signed bytes that have a zero point.
struct Factor {
  Value values;
  int64_t zeroPoint = 0;
};
} // namespace

/// Nothing for integers that are not widened bytes.
static std::optional<Factor> findFactor(Value operand) {
  Factor factor{operand};
  if (isFloat(getDType(operand)))
    return factor;
  if (auto map = operand.getDefiningOp<MapOp>(); map && map.getKind() == MapKind::Sub)
    if (auto zero = findRepeatedNumber(map.getOperand(1)); zero && *zero >= -128 && *zero < 128)
      factor = {map.getOperand(0), int64_t(*zero)};
  auto cast = factor.values.getDefiningOp<CastOp>();
  if (!cast || getDType(cast) != DType::I32 || getDType(cast.getInput()) != DType::I8)
    return std::nullopt;
  factor.values = cast.getInput();
  return factor;
}

static Value join(Rewriter &b, llvm::ArrayRef<Value> parts, int64_t axis) {
  mlir::ImplicitLocOpBuilder builder(parts.front().getLoc(), b);
  return Concatenation{axis, llvm::to_vector(parts)}.join(builder);
}

namespace {
/// A forward or transposed convolution with constant parameters, on its way to TOSA's forms: the
/// channels last, and two or three spatial axes.
class ConvolutionLowering {
public:
  /// The new ops come before `last`. `bias` has rank 1, or is null.
  static Value run(ConvolutionOp op, Operation *last, Value bias) {
    auto image = findFactor(op.getLhs()), weight = findFactor(op.getRhs());
    auto strides = getConstants(op.getStrides()), dilations = getConstants(op.getDilations());
    auto before = getConstants(op.getBefore()), after = getConstants(op.getAfter());
    auto filter = getConstants(getTensorType(op.getRhs()).getSizes());
    auto isEmpty = [](Value value) { return getTensorType(value).getElementCount() == 0; };
    if (op.getKind() == ConvolutionKind::WeightGradient || !image || !weight || !strides ||
        !dilations || !before || !after || !filter || !op.getGroups().isConstant() ||
        isEmpty(op.getLhs()) || isEmpty(op.getRhs()) || isEmpty(op))
      return {};
    return ConvolutionLowering{
        Rewriter(last), *image,     *weight, bias,   op.getType(),
        *strides,       *dilations, *before, *after, op.getGroups().getConstantTerm()}
        .lower(op);
  }

  Value lower(ConvolutionOp op) {
    int64_t lastAxis = type.getRank() - 1;
    if (isFloat(type.getDType()))
      for (Factor *factor : {&image, &weight})
        factor->values = b.cast(factor->values, type.getDType());
    Shape sizes = type.getShape();
    if (op.getChannelsFirst()) {
      image.values = b.shiftAxis(image.values, 1, lastAxis);
      std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
      type = type.with(sizes);
    }
    if (!bias)
      bias = b.fill(type.with({sizes.back()}), 0);
    if (strides.size() == 1)
      addHeight();
    Value result = op.getKind() == ConvolutionKind::Forward ? slide() : slideBackward();
    if (!result)
      return {};
    result = b.reshape(result, sizes);
    return op.getChannelsFirst() ? b.shiftAxis(result, lastAxis, 1) : result;
  }

  void addHeight() {
    auto add = [](Shape sizes) {
      sizes.insert(sizes.begin() + 1, 1);
      return sizes;
    };
    for (Factor *factor : {&image, &weight})
      factor->values = b.reshape(factor->values, add(getShape(factor->values)));
    type = type.with(add(type.getShape()));
    for (Integers *list : {&strides, &dilations})
      list->insert(list->begin(), 1);
    for (Integers *list : {&before, &after})
      list->insert(list->begin(), 0);
  }

  int64_t getSpan(size_t axis) const {
    return ((getShape(weight.values)[axis + 1].getConstantTerm() - 1) * dilations[axis]) + 1;
  }

  Value emit(llvm::StringRef name, Value pixels, Value filters, Value offsets) {
    Shape sizes = type.getShape();
    sizes.back() = getShape(offsets).front();
    Integers padding;
    for (auto [first, last] : llvm::zip(before, after))
      padding.append({first, last});
    bool isTransposed = name == "transpose_conv2d";
    mlir::Type sum = isFloat(type.getDType()) ? mlir::Type(b.getF32Type()) : b.getI32Type();
    llvm::SmallVector<mlir::NamedAttribute> attributes{
        {"acc_type", mlir::TypeAttr::get(sum)},
        {isTransposed ? "out_pad" : "pad", b.getDenseI64ArrayAttr(padding)},
        {"stride", b.getDenseI64ArrayAttr(strides)}};
    if (!isTransposed)
      attributes.emplace_back("dilation", b.getDenseI64ArrayAttr(dilations));
    DType dtype = getDType(pixels);
    return b.makeNative(name, type.with(sizes),
                        {pixels, filters, offsets, b.makeZeroPoint(dtype, image.zeroPoint),
                         b.makeZeroPoint(dtype, weight.zeroPoint)},
                        attributes);
  }

  Value slide() {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      SymInt reach = (type.getSizes()[axis + 1] - 1) * strides[axis] + getSpan(axis);
      if ((reach <= before[axis]).isTrue())
        return {};
      image.values = b.trim(image.values, axis + 1, reach, before[axis], after[axis]);
    }
    Shape filter = getShape(weight.values);
    SymInt channels = filter.back(), filters = floorDiv(filter.front(), groups);
    if (groups > 1 && channels == 1 && strides.size() == 2) {
      Value taps = b.reshape(weight.values, {groups, filters, filter[1], filter[2]});
      return emit("depthwise_conv2d", image.values, b.reorder(taps, {2, 3, 0, 1}), bias);
    }
    if (groups > maxGroups)
      return {};
    int64_t lastAxis = type.getRank() - 1;
    llvm::SmallVector<Value> parts;
    for (int64_t group = 0; group < groups; ++group)
      parts.push_back(emit(strides.size() == 2 ? "conv2d" : "conv3d",
                           b.slice(image.values, lastAxis, group * channels, channels),
                           b.slice(weight.values, 0, group * filters, filters),
                           b.slice(bias, 0, group * filters, filters)));
    return join(b, parts, lastAxis);
  }

  /// Puts `gaps - 1` zeros between the neighbours along each spatial axis.
  void dilate(Factor &factor, Integers &gaps) {
    Shape sizes = getShape(factor.values), steps(sizes.size(), 1);
    for (auto [axis, gap] : llvm::enumerate(gaps)) {
      sizes[axis + 1] = (sizes[axis + 1] - 1) * gap + 1;
      steps[axis + 1] = sizes[axis + 1] == 1 ? 1 : gap;
      gap = 1;
    }
    TensorType wide = getTensorType(factor.values).with(sizes);
    factor.values = b.make<InsertOp>(wide, b.fill(wide, factor.zeroPoint), factor.values,
                                     Shape(sizes.size(), 0), steps);
  }

  Value slideBackward() {
    // The weight becomes [groups * output channels, kernel..., input channels].
    Shape filter = getShape(weight.values);
    SymInt inputs = floorDiv(filter.front(), groups), outputs = filter.back();
    Value split = b.reshape(
        weight.values, {groups, inputs, product({filter.begin() + 1, filter.end() - 1}), outputs});
    filter.front() = groups * outputs;
    filter.back() = inputs;
    weight.values = b.reshape(b.reorder(split, {0, 3, 2, 1}), filter);

    bool isNative = groups == 1 && strides.size() == 2;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      SymInt reach = (getShape(image.values)[axis + 1] - 1) * strides[axis] + getSpan(axis);
      std::optional<int64_t> added = (type.getSizes()[axis + 1] - reach).getConstant();
      if (!added)
        return {};
      before[axis] = -before[axis];
      after[axis] = *added - before[axis];
      isNative &= std::min(before[axis], after[axis]) > -getSpan(axis);
    }
    if (!isNative)
      return slideMirrored();
    dilate(weight, dilations);
    return emit("transpose_conv2d", image.values, weight.values, bias);
  }

  /// A transposed convolution is a forward one of the dilated image and the mirrored kernel.
  Value slideMirrored() {
    dilate(image, strides);
    Shape filter = getShape(weight.values), starts(filter.size(), 0), steps(filter.size(), 1);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      starts[axis + 1] = filter[axis + 1] - 1;
      steps[axis + 1] = -1;
      int64_t first = before[axis] + getSpan(axis) - 1, cut = std::max<int64_t>(-first, 0);
      SymInt rest = getShape(image.values)[axis + 1] - cut;
      if ((rest <= 0).isTrue())
        return {};
      image.values = b.slice(image.values, axis + 1, cut, rest);
      before[axis] = first + cut;
    }
    weight.values = b.make<SliceOp>(weight.values.getType(), weight.values, starts, steps);
    return slide();
  }

  Rewriter b;
  Factor image, weight;
  Value bias;
  TensorType type;
  Integers strides, dilations, before, after;
  int64_t groups;
};
} // namespace

/// The sum of a convolution and a number for each channel is one op.
static Value lowerWithBias(MapOp op) {
  for (size_t side = 0; side < 2 && op.getKind() == MapKind::Add; ++side) {
    auto convolution = op.getOperand(side).getDefiningOp<ConvolutionOp>();
    auto bias = op.getOperand(1 - side).getDefiningOp<BroadcastOp>();
    if (!convolution || !convolution->hasOneUse() || !bias)
      continue;
    Shape line(op.getType().getRank(), 1);
    size_t axis = convolution.getChannelsFirst() ? 1 : line.size() - 1;
    line[axis] = op.getType().getSizes()[axis];
    SymInt count = getTensorType(bias.getInput()).getElementCount();
    if (Rewriter b(op); count == 1 || getShape(bias.getInput()) == line)
      return ConvolutionLowering::run(convolution, op,
                                      b.flatten(b.broadcast(bias.getInput(), line)));
  }
  return {};
}

/// TOSA multiplies no matrices of integers wider than bytes.
static Value sumProducts(MatmulOp op) {
  Rewriter b(op);
  Shape rows = getShape(op.getLhs()), columns = getShape(op.getRhs()), all = rows;
  all.push_back(columns.back());
  rows.push_back(1);
  columns.insert(columns.end() - 2, 1);
  auto spread = [&](Value operand, const Shape &sizes) {
    return b.term(b.broadcast(b.reshape(b.cast(operand, getDType(op)), sizes), all));
  };
  Value products = spread(op.getLhs(), rows) * spread(op.getRhs(), columns);
  return b.make<ReduceOp>(op.getType(), Combiner::Sum, products, Integers{int64_t(all.size()) - 2});
}

static Value multiply(Rewriter &b, const Factor &lhs, const Factor &rhs, TensorType type) {
  DType dtype =
      getDType(lhs.values) == getDType(rhs.values) ? getDType(lhs.values) : type.getDType();
  auto getStack = [](TensorType matrices) {
    Shape sizes = getMatrixType(matrices).getShape();
    sizes.insert(sizes.begin(), 3 - sizes.size(), 1);
    return sizes;
  };
  llvm::SmallVector<Value> operands;
  for (Value matrices : {lhs.values, rhs.values})
    operands.push_back(b.reshape(b.cast(matrices, dtype), getStack(getTensorType(matrices))));
  for (int64_t zeroPoint : {lhs.zeroPoint, rhs.zeroPoint})
    operands.push_back(b.makeZeroPoint(dtype, zeroPoint));
  return b.reshape(b.makeNative("matmul", type.with(getStack(type)), operands), type.getShape());
}

/// Factors of which the operand is the sum, when the one at place `i` counts `i + 1` times. Bytes
/// less a zero point of run time have nine bits, and so take two. None for wider integers.
static llvm::SmallVector<Factor, 2> splitIntoFactors(Rewriter &b, Value operand) {
  if (std::optional<Factor> factor = findFactor(operand))
    return {*factor};
  std::optional<Range> range = findIntegerRange(operand);
  if (!range || getDType(operand) != DType::I32 || range->min < -256 || range->max > 255)
    return {};
  Term x = b.term(operand);
  if (range->min >= -128 && range->max < 128)
    return {{x.to(DType::I8)}};
  if (range->min >= 0)
    return {{(x - 128).to(DType::I8), -128}};
  return {{(x & 1).to(DType::I8)}, {(x >> 1).to(DType::I8)}};
}

static Value lowerMatmul(MatmulOp op) {
  Rewriter b(op);
  if (op.getLhs().getType().getElementCount() == 0)
    return b.fill(op.getType(), 0);
  auto lefts = splitIntoFactors(b, op.getLhs()), rights = splitIntoFactors(b, op.getRhs());
  Value sum;
  for (auto [left, lhs] : llvm::enumerate(lefts))
    for (auto [right, rhs] : llvm::enumerate(rights)) {
      Term product = b.term(multiply(b, lhs, rhs, op.getType()));
      sum = sum ? b.term(sum) + product * double((left + 1) * (right + 1)) : product;
    }
  return sum ? sum : sumProducts(op);
}

void tosa::lowerProducts(mlir::ModuleOp module) {
  rewriteOps(module, [](Operation *op) {
    if (auto map = mlir::dyn_cast<MapOp>(op))
      return lowerWithBias(map);
    auto convolution = mlir::dyn_cast<ConvolutionOp>(op);
    Value result = convolution ? ConvolutionLowering::run(convolution, op, {}) : Value();
    return convolution && !result ? ConvolutionExpander(convolution).expand() : result;
  });
  rewriteOps(module, [](Operation *op) {
    auto matmul = mlir::dyn_cast<MatmulOp>(op);
    return matmul ? lowerMatmul(matmul) : Value();
  });
}

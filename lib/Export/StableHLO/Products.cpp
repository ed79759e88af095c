/// The part of StableHLOBuilder that keeps pools, matmuls and convolutions whole.
#include "StableHLOBuilder.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;

/// [axes, 2], for `reduce_window` and `convolution`.
static Shape interleave(const Shape &before, const Shape &after) {
  Shape pairs;
  for (auto [low, high] : llvm::zip_equal(before, after))
    pairs.insert(pairs.end(), {low, high});
  return pairs;
}

static mlir::Attribute getPadding(mlir::Builder &builder, const Shape &before, const Shape &after) {
  auto type = mlir::RankedTensorType::get({int64_t(before.size()), 2}, builder.getI64Type());
  auto pairs = getStaticSizes(interleave(before, after), 0);
  return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(pairs));
}

auto StableHLOBuilder::reduceWindows(const Pool &pool, Combiner combiner, Tensor neutral)
    -> Tensor {
  Tensor input = cast(getTensor(pool.input), neutral.getDType());
  Shape before, after, counts, zeros(pool.axes.size(), 0);
  Axes sizes, strides, dilations;
  for (auto [axis, length] : llvm::zip(pool.axes, input.type.getSizes())) {
    before.push_back(axis.before);
    after.push_back(axis.after);
    sizes.push_back(axis.size);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    SymInt slack = axis.before + length + axis.after - (axis.size - 1) * axis.dilation - 1;
    counts.push_back(floorDiv(slack, axis.stride) + 1);
  }
  // IREE takes the op's own padding only if all sizes are known.
  if (!areConstant(input.type.getSizes()) || !areConstant(interleave(before, after))) {
    input = pad(input, neutral, before, after);
    before = after = zeros;
  }
  Tensor all = makeCombining("reduce_window", combiner, input.type.with(counts),
                             {input.value, neutral.value},
                             {{"window_dimensions", getArray(sizes)},
                              {"window_strides", getArray(strides)},
                              {"window_dilations", getArray(dilations)},
                              {"padding", getPadding(builder, before, after)}});
  return slice(all, zeros, pool.getCounts(), Shape(zeros.size(), 1));
}

/// Halves and signed bytes stay narrow if both operands are alike.
auto StableHLOBuilder::getFactor(Operation *product, Value operand) -> Factor {
  DType own = getTensorType(operand).getDType();
  auto isAlike = [&](Value other) { return getTensorType(other).getDType() == own; };
  bool staysNarrow = own != DType::U8 && llvm::all_of(product->getOperands(), isAlike);
  auto view = operand.getDefiningOp<PermuteOp>();
  Tensor tensor = getTensor(view ? view.getInput() : operand);
  return {staysNarrow ? tensor : cast(tensor, getTensorType(product->getResult(0)).getDType()),
          view ? Axes(view.getOrder()) : listAxes(0, tensor.getRank())};
}

/// By default XLA rounds the factors of f32 to 8 or 11 bits on an accelerator.
mlir::NamedAttribute StableHLOBuilder::getPrecision(const Factor &factor) {
  mlir::Attribute level =
      spellAttribute(isHalf(factor.tensor.getDType()) ? "precision DEFAULT" : "precision HIGHEST");
  return {"precision_config", builder.getArrayAttr({level, level})};
}

auto StableHLOBuilder::multiply(MatmulOp op) -> Tensor {
  if (op.getLhs().getType().getElementCount() == 0)
    return fill(op.getType(), 0);
  Factor lhs = getFactor(op, op.getLhs()), rhs = getFactor(op, op.getRhs());
  std::string numbers =
      format("dot<lhs_batching_dimensions = {}, rhs_batching_dimensions = {}, "
             "lhs_contracting_dimensions = [{}], rhs_contracting_dimensions = [{}]>",
             spellList(llvm::ArrayRef(lhs.axes).drop_back(2)),
             spellList(llvm::ArrayRef(rhs.axes).drop_back(2)), lhs.axes.back(), rhs.axes.end()[-2]);
  return makeTensor("dot_general", op.getType(), {lhs.tensor.value, rhs.tensor.value},
                    {{"dot_dimension_numbers", spellAttribute(numbers)}, getPrecision(lhs)});
}

/// As in `[b, 0, 1, f]`: the letters of the first axis and of the channels, and spatial axes.
static std::string spellLayout(llvm::ArrayRef<int64_t> axes, const char *first,
                               const char *channels, size_t channelAxis) {
  std::vector<std::string> names(axes.size());
  for (int spatial = 0; auto [own, axis] : llvm::enumerate(axes))
    names[axis] = own == 0 ? first : own == channelAxis ? channels : std::to_string(spatial++);
  return "[" + llvm::join(names, ", ") + "]";
}

/// The weight of a transposed convolution as that of a forward one: [filters, reversed kernel...,
/// groups * channels].
auto StableHLOBuilder::turnWeight(const Factor &weight, SymInt groups) -> Factor {
  Tensor tensor = weight.tensor;
  int64_t rank = tensor.getRank();
  tensor = reverse(tensor, llvm::ArrayRef(weight.axes).slice(1, rank - 2));
  if (groups == 1)
    return {tensor, weight.axes};
  tensor = permute(tensor, weight.axes);
  Shape turned = tensor.type.getShape();
  turned.front() = floorDiv(turned.front(), groups);
  Shape split = turned;
  split.insert(split.begin(), groups);
  turned.back() = turned.back() * groups;
  Axes order = listAxes(1, rank);
  order.append({0, rank});
  return {reshape(permute(reshape(tensor, split), order), turned), listAxes(0, rank)};
}

/// All three kinds are one op, with other roles for the axes, the strides and the dilations.
auto StableHLOBuilder::convolve(ConvolutionOp op) -> Tensor {
  if (op.getLhs().getType().getElementCount() == 0 || op.getRhs().getType().getElementCount() == 0)
    return fill(op.getType(), 0);
  bool isTransposed = op.getKind() == ConvolutionKind::Transposed;
  bool isGradient = op.getKind() == ConvolutionKind::WeightGradient;
  Factor lhs = getFactor(op, op.getLhs()), rhs = getFactor(op, op.getRhs());
  if (isTransposed)
    rhs = turnWeight(rhs, op.getGroups());

  size_t last = op.getType().getRank() - 1, channelAxis = op.getChannelsFirst() ? 1 : last;
  Axes inOrder = listAxes(0, op.getType().getRank());
  std::string layouts =
      isGradient ? format("conv<{}x{}->{}>", spellLayout(lhs.axes, "f", "b", channelAxis),
                          spellLayout(rhs.axes, "i", "o", channelAxis),
                          spellLayout(inOrder, "f", "b", last))
                 : format("conv<{}x{}->{}>", spellLayout(lhs.axes, "b", "f", channelAxis),
                          isTransposed ? spellLayout(rhs.axes, "i", "o", last)
                                       : spellLayout(rhs.axes, "o", "i", last),
                          spellLayout(inOrder, "b", "f", channelAxis));

  Shape strides = op.getStrides(), dilations = op.getDilations(), ones(strides.size(), 1);
  Shape before = op.getBefore(), after = op.getAfter(), kernel = op.getKernelSizes();
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    size_t place = axis + (op.getChannelsFirst() ? 2 : 1);
    SymInt length = getTensorType(op.getImage()).getSizes()[place];
    SymInt count = getTensorType(op.getOutput()).getSizes()[place];
    SymInt lastStart = (count - 1) * strides[axis];
    SymInt span = (kernel[axis] - 1) * dilations[axis];
    if (isTransposed) {
      after[axis] = before[axis] + length - 1 - lastStart;
      before[axis] = span - before[axis];
    } else {
      // The op takes every window that fits, and the primitive may want fewer.
      SymInt fitting = floorDiv(before[axis] + length + after[axis] - span - 1, strides[axis]) + 1;
      if (isGradient || count != fitting)
        after[axis] = lastStart + span + 1 - before[axis] - length;
    }
  }

  auto groups = builder.getI64IntegerAttr(op.getGroups().getConstantTerm());
  auto one = builder.getI64IntegerAttr(1);
  llvm::SmallVector<mlir::NamedAttribute> attributes{
      {"dimension_numbers", spellAttribute(layouts)},
      {"window_strides", getArray(isTransposed ? ones
                                  : isGradient ? dilations
                                               : strides)},
      {"lhs_dilation", getArray(isTransposed ? strides : ones)},
      {"rhs_dilation", getArray(isGradient ? strides : dilations)},
      {"feature_group_count", isGradient ? one : groups},
      {"batch_group_count", isGradient ? groups : one},
      getPrecision(lhs)};
  Values operands{lhs.tensor.value, rhs.tensor.value};
  if (Shape pairs = interleave(before, after); !areConstant(pairs)) {
    auto type = mlir::RankedTensorType::get({int64_t(kernel.size()), 2}, builder.getI64Type());
    operands.push_back(emit("reshape", type, makeVector(pairs)));
    return makeTensor("dynamic_conv", op.getType(), operands, attributes);
  }
  attributes.emplace_back("padding", getPadding(builder, before, after));
  return makeTensor("convolution", op.getType(), operands, attributes);
}

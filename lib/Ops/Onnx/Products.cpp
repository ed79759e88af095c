/// Matrix products and convolutions.
#include "Layers.h"

namespace rushlight::ops::onnx {

Tensor gemm(const Tensor &a, const Tensor &b, const OptionalTensor &c, double alpha, double beta,
            bool transposesA, bool transposesB) {
  requireSameDType(a, b);
  require(a.getRank() > 0, "expected A to have at least one axis, got {}", a);
  requireRank(b, 2, "B");
  Tensor left = transposesA && a.getRank() > 1 ? transpose(a, -2, -1) : a;
  Shape rows = getSizeRange(left, 0, a.getRank() - 1);
  Tensor sums = multiplyMatrices(reshape(left, {product(rows), left.getSize(-1)}),
                                 transposesB ? transpose(b, 0, 1) : b);
  sums = reshape(sums, concat(rows, {sums.getSize(1)}));
  // The factors are floats even where the matrices are not.
  bool scalesIntegers = isInteger(a.getDType()) && (alpha != 1 || beta != 1);
  DType wide = scalesIntegers ? DType::F64 : sums.getDType();
  Tensor result = scale(sums.to(wide), alpha);
  if (c && beta != 0)
    result = result + broadcastTo(scale(c->to(wide), beta), result.getSizes());
  return result.to(a.getDType());
}

static Tensor einsum(const std::vector<Tensor> &inputs, const std::string &equation) {
  Tensor result = aten("einsum", equation, inputs);
  return result.to(inputs[0].getDType());
}

/// A batch of gathered matrices, which the compiler turns into one matmul for each group.
static Tensor multiplyByGroups(const Tensor &input, const Tensor &weights, const Tensor &indices,
                               const OptionalTensor &bias, bool isTransposed) {
  requireSameDType(input, weights);
  requireRank(input, 2, "the input");
  requireRank(weights, 3, "the weights");
  Tensor matrices = isTransposed ? transpose(weights, 1, 2) : weights;
  SymInt tokens = input.getSize(0), choices = indices.getSize(-1), depth = input.getSize(1);
  Tensor groups = checkIndices(flatten(matchSizes(indices, {tokens, choices}, "the indices")),
                               matrices.getSize(0), 0);
  Tensor rows = reshape(broadcastTo(unsqueeze(input, 1), {tokens, choices, depth}),
                        {tokens * choices, 1, depth});
  Tensor result = squeeze(multiplyMatrices(rows, gather(matrices, {groups})), {1});
  if (Shape sizes{matrices.getSize(0), matrices.getSize(2)}; bias)
    result = result + widen(gather(matchSizes(*bias, sizes, "the bias"), {groups}));
  return reshape(result.to(input.getDType()), {tokens, choices, matrices.getSize(2)});
}

static Shape fillList(const Shape &given, int64_t count, SymInt fallback, std::string_view name) {
  require(given.empty() || std::ssize(given) == count, "expected {} items in '{}', got {}", count,
          name, given);
  return given.empty() ? Shape(count, fallback) : given;
}

Sliding::Sliding(int64_t dims, const std::string &autoPad, const Shape &dilations,
                 const Shape &pads, const Shape &strides)
    : autoPad(parseMode<AutoPad>("auto_pad", autoPad.empty() ? "NOTSET" : autoPad,
                                 {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})),
      dilations(fillList(dilations, dims, 1, "dilations")),
      strides(fillList(strides, dims, 1, "strides")) {
  Shape both = fillList(pads, 2 * dims, 0, "pads");
  require(this->autoPad == AutoPad::NotSet || both == Shape(2 * dims, 0),
          "'pads' cannot be given with the 'auto_pad' {}", autoPad);
  before.assign(both.begin(), both.begin() + dims);
  after.assign(both.begin() + dims, both.end());
}

void Sliding::splitPadding(int64_t axis, SymInt total) {
  before[axis] = autoPad == AutoPad::SameUpper ? floorDiv(total, 2) : ceilDiv(total, 2);
  after[axis] = total - before[axis];
}

Windows Sliding::fit(const Shape &spatial, const Shape &kernel) {
  require(kernel.size() == spatial.size(), "a kernel of sizes {} does not fit the spatial sizes {}",
          kernel, spatial);
  Windows windows;
  for (int64_t axis = 0; axis < std::ssize(spatial); ++axis) {
    SymInt length = spatial[axis], step = strides[axis], gap = dilations[axis];
    if (isSame()) {
      SymInt reach = (ceilDiv(length, step) - 1) * step + (kernel[axis] - 1) * gap + 1;
      splitPadding(axis, max(reach - length, 0));
    }
    windows.push_back(Window::fit(length, kernel[axis], step, gap, before[axis], after[axis]));
    if (isSame())
      windows.back().count = ceilDiv(length, step);
  }
  return windows;
}

Shape getSpatialSizes(const Tensor &image) {
  require(image.getRank() > 2, "expected a tensor of rank 3 or more, got {}", image);
  return getSizeRange(image, 2, image.getRank());
}

/// The sizes of the weight's kernel, with which the attribute must agree.
static Shape getKernel(const Tensor &x, const Tensor &weight, const Shape &declared) {
  requireRank(weight, x.getRank(), "the weight");
  if (!declared.empty())
    matchSizes(weight, concat(getSizeRange(weight, 0, 2), declared), "the weight");
  return getSpatialSizes(weight);
}

Tensor convolve(const Tensor &x, const Tensor &weight, const OptionalTensor &bias,
                const std::string &autoPad, const Shape &dilations, SymInt groups,
                const Shape &kernel, const Shape &pads, const Shape &strides) {
  Shape spatial = getSpatialSizes(x);
  Sliding sliding(std::ssize(spatial), autoPad, dilations, pads, strides);
  sliding.fit(spatial, getKernel(x, weight, kernel));
  return convolvePadded(x, weight, bias, sliding.strides, sliding.before, sliding.after,
                        sliding.dilations, std::nullopt, groups);
}

static Tensor convolveTransposed(const Tensor &x, const Tensor &weight, const OptionalTensor &bias,
                                 const std::string &autoPad, const Shape &dilations, SymInt groups,
                                 const Shape &declared, const Shape &outputPadding,
                                 const Shape &outputSizes, const Shape &pads,
                                 const Shape &strides) {
  Shape spatial = getSpatialSizes(x), kernel = getKernel(x, weight, declared);
  int64_t dims = std::ssize(spatial);
  Sliding sliding(dims, autoPad, dilations, pads, strides);
  Shape extra = fillList(outputPadding, dims, 0, "output_padding");
  // Some exporters also list the batch and the channels.
  Shape wanted = fillList(
      {outputSizes.begin() + (std::ssize(outputSizes) == dims + 2 ? 2 : 0), outputSizes.end()},
      dims, 0, "output_shape");
  for (int64_t axis = 0; axis < dims; ++axis) {
    SymInt whole = (spatial[axis] - 1) * sliding.strides[axis] + extra[axis] +
                   (kernel[axis] - 1) * sliding.dilations[axis] + 1;
    if (!outputSizes.empty()) {
      sliding.splitPadding(axis, max(whole - wanted[axis], 0));
      extra[axis] = extra[axis] + max(wanted[axis] - whole, 0);
    } else if (sliding.isSame()) {
      sliding.splitPadding(axis, max(whole - spatial[axis] * sliding.strides[axis], 0));
    }
  }
  return convolvePadded(x, weight, bias, sliding.strides, sliding.before, sliding.after,
                        sliding.dilations, extra, groups);
}

static Tensor convolveDeformably(const Tensor &x, const Tensor &weight, const Tensor &offsets,
                                 const OptionalTensor &bias, const OptionalTensor &mask,
                                 const Shape &dilations, SymInt groups, const Shape &kernel,
                                 SymInt offsetGroups, const Shape &pads, const Shape &strides) {
  requireRank(x, 4, "the input");
  Sliding sliding(2, "NOTSET", dilations, pads, strides);
  sliding.fit(getSpatialSizes(x), getKernel(x, weight, kernel));
  Tensor padded = pad(x, concat({0, 0}, sliding.before), concat({0, 0}, sliding.after), 0);
  return callOp("torchvision.deform_conv2d",
                {padded, weight, offsets, mask.value_or(offsets),
                 bias.value_or(full({weight.getSize(0)}, 0, x.getDType())), sliding.strides[0],
                 sliding.strides[1], SymInt(0), SymInt(0), sliding.dilations[0],
                 sliding.dilations[1], groups, offsetGroups, SymBool(mask.has_value())});
}

/// The state is the end of the input so far.
static TensorPair convolveCausally(const Tensor &x, const Tensor &weight,
                                   const OptionalTensor &bias, const OptionalTensor &past,
                                   const std::string &activation, SymInt dilation) {
  requireRank(x, 3, "the input");
  requireRank(weight, 3, "the weight");
  bool isPlain = parseMode("activation", activation, {"none", "silu", "swish"}) == 0;
  SymInt history = (weight.getSize(2) - 1) * dilation;
  Shape sizes = withSize(x.getSizes(), 2, history);
  requireValidSizes(sizes);
  Tensor state = past ? matchSizes(*past, sizes, "the state") : full(sizes, 0, x.getDType());
  requireSameDType(x, state);
  if (x.getSize(2) == 0)
    return {x, state};
  Tensor joined = concatenate({state, x}, 2);
  Tensor sums = convolvePadded(widen(joined), widen(weight), bias ? widen(*bias) : bias, {1}, {0},
                               {0}, {dilation}, std::nullopt, x.getSize(1));
  return {(isPlain ? sums : aten("silu", sums)).to(x.getDType()),
          slice(joined, 2, x.getSize(2), history)};
}

static Tensor columnsToImage(const Tensor &columns, const Shape &spatial, const Shape &block,
                             const Shape &dilations, const Shape &pads, const Shape &strides) {
  requireRank(columns, 3, "the input");
  requireValidSizes(spatial);
  int64_t dims = std::ssize(spatial);
  Windows windows = Sliding(dims, "NOTSET", dilations, pads, strides).fit(spatial, block);
  Shape counts = collect(windows, &Window::count);
  SymInt batch = columns.getSize(0), channels = floorDiv(columns.getSize(1), product(block));
  Tensor x = matchSizes(columns, {batch, channels * product(block), product(counts)}, "the input");
  Axes order = getAxisRange(2 * dims + 2);
  std::rotate(order.begin() + 2, order.begin() + 2 + dims, order.end());
  Tensor patches = permute(reshape(x, concat({batch, channels}, concat(block, counts))), order);
  return addWindows(patches, windows, spatial, /*channelsLast=*/false);
}

template <>
void registerFamily<"Products">(Registry &ops) {
  ops.addAten(1, "MatMul(Tensor A, Tensor B)", "matmul");
  ops.add(7,
          "Gemm(Tensor A, Tensor B, Tensor? C, *, float alpha=1.0, float beta=1.0, bool transA=0, "
          "bool transB=0)",
          gemm);
  ops.add(12, "Einsum(Tensor... Inputs, *, str equation)", einsum);
  ops.add(11, "Det(Tensor X)",
          [](const Tensor &x) { return aten("linalg_det", widen(x)).to(x.getDType()); });
  ops.add(29,
          "GroupedMatMul(Tensor input, Tensor weights, Tensor group_indices, Tensor? bias, *, bool "
          "transB=0)",
          multiplyByGroups);

  ops.add(1,
          "Conv(Tensor X, Tensor W, Tensor? B, *, str auto_pad=\"NOTSET\", int[] dilations=[], int "
          "group=1, int[] kernel_shape=[], int[] pads=[], int[] strides=[])",
          convolve);
  ops.add(1,
          "ConvTranspose(Tensor X, Tensor W, Tensor? B, *, str auto_pad=\"NOTSET\", int[] "
          "dilations=[], int group=1, int[] kernel_shape=[], int[] output_padding=[], int[] "
          "output_shape=[], int[] pads=[], int[] strides=[])",
          convolveTransposed);
  ops.add(19,
          "DeformConv(Tensor X, Tensor W, Tensor offset, Tensor? B, Tensor? mask, *, int[] "
          "dilations=[], int group=1, int[] kernel_shape=[], int offset_group=1, int[] pads=[], "
          "int[] strides=[])",
          convolveDeformably);
  ops.add(27,
          "CausalConvWithState(Tensor input, Tensor weight, Tensor? bias, Tensor? past_state, *, "
          "str activation=\"none\", int dilation=1)",
          convolveCausally);
  ops.add(18,
          "Col2Im(Tensor input, SymInt[] image_shape, SymInt[] block_shape, *, int[] dilations=[], "
          "int[] pads=[], int[] strides=[])",
          columnsToImage);
}

} // namespace rushlight::ops::onnx

/// Convolutions and their gradients, which are all one primitive, and im2col with its inverse.
#include "Windows.h"

using namespace rushlight;
using namespace rushlight::ops;

static Shape getSpatialSizes(const Tensor &tensor) {
  return getSizeRange(tensor, 2, tensor.getRank());
}

/// Spells the sizes of an image as others that a check has shown to be equal. Its channels stay
/// last if they are.
static Tensor respell(const Tensor &image, const Shape &sizes) {
  int64_t channelAxis = isStoredChannelsLast(image) ? image.getRank() - 1 : 1;
  Shape stored = sizes;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.begin() + channelAxis + 1);
  return moveAxis(matchSizes(moveAxis(image, 1, channelAxis), stored, "the image"), channelAxis, 1);
}

namespace {
/// The linear map of a convolution, from a wide side, over which the windows slide, to a narrow one
/// that has an element for each. A transposed convolution runs it backward. Results are left in the
/// compute type.
struct Convolution {
  Convolution(const Tensor &given, SymInt groups) : groups(groups), dims(given.getRank() - 2) {
    require(dims >= 1 && dims <= 3, "expected a weight of rank 3 to 5, got {}", given);
    require(given.getDType() != DType::Bool, "bool tensors cannot be convolved");
    require(groups > 0 && eq(floorMod(given.getSize(0), groups), 0),
            "the {} filters of the weight do not form {} groups", given.getSize(0), groups);
    filters = floorDiv(given.getSize(0), groups);
    channels = given.getSize(1);
    weight = slice(given, 0, 0, groups * filters);
  }

  /// Checks a tensor of either side, and spells its channels as the weight does.
  Tensor accept(const Tensor &tensor, SymInt perGroup) const {
    requireSameDType(tensor, weight);
    requireRank(tensor, dims + 2, "the input");
    require(eq(tensor.getSize(1), groups * perGroup),
            "the input {} has {} channels, but the weight {} in {} groups needs {}", tensor,
            tensor.getSize(1), weight, groups, groups * perGroup);
    return respell(tensor, concat({tensor.getSize(0), groups * perGroup}, getSpatialSizes(tensor)));
  }

  /// A depthwise convolution keeps the order in which its image is stored. Any other puts the
  /// channels last, as it sums over them.
  bool keepsChannelsFirst(const Tensor &wide) const {
    return channels == 1 && filters == 1 && !isStoredChannelsLast(wide);
  }

  /// Records the primitive. The operands and the result have their axes in PyTorch's order.
  Tensor record(ConvolutionKind kind, const Tensor &lhs, const Tensor &rhs, Shape sizes) const {
    if (isComplex(lhs.getDType())) {
      Parts a = getParts(lhs), b = getParts(rhs);
      return makeComplex(record(kind, a.real, b.real, sizes) - record(kind, a.imag, b.imag, sizes),
                         record(kind, a.real, b.imag, sizes) + record(kind, a.imag, b.real, sizes));
    }
    bool channelsFirst = kind != ConvolutionKind::Transposed && keepsChannelsFirst(lhs);
    int64_t imageAxis = channelsFirst ? 1 : dims + 1, weightAxis = dims + 1;
    bool givesWeight = kind == ConvolutionKind::WeightGradient;
    int64_t resultAxis = givesWeight ? weightAxis : imageAxis;
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.begin() + resultAxis + 1);
    ConvolutionGeometry geometry{collect(windows, &Window::step),
                                 collect(windows, &Window::dilation),
                                 collect(windows, &Window::before),
                                 collect(windows, &Window::after),
                                 groups,
                                 channelsFirst};
    Node left = moveAxis(lhs, 1, imageAxis).read();
    Node right = moveAxis(rhs, 1, givesWeight ? imageAxis : weightAxis).read();
    Node result = getGraph().convolution(kind, left, right, sizes, geometry);
    return moveAxis(Tensor::fromNode(result), resultAxis, 1);
  }

  /// A back end may store the padded image, or even all its windows, so their sizes must be valid.
  void requireValidWindows(SymInt batch, const Shape &spatial) const {
    Shape padded = {batch, groups * channels}, all = padded;
    for (int64_t axis = 0; axis < dims; ++axis) {
      padded.push_back(windows[axis].before + spatial[axis] + windows[axis].after);
      all.insert(all.end(), {windows[axis].count, windows[axis].size});
    }
    requireValidSizes(padded);
    requireValidSizes(all);
  }

  Tensor forward(const Tensor &wide) const {
    Shape sizes = concat({wide.getSize(0), groups * filters}, collect(windows, &Window::count));
    requireValidWindows(wide.getSize(0), getSpatialSizes(wide));
    requireValidSizes(sizes);
    return record(ConvolutionKind::Forward, wide, weight, sizes);
  }

  /// At a stride of 1, going backward is a convolution with the mirrored kernel.
  std::optional<Convolution> getMirror(const Shape &spatial) const {
    Tensor split = reshape(weight, concat({groups, filters, channels}, getSpatialSizes(weight)));
    Convolution mirror = *this;
    std::swap(mirror.filters, mirror.channels);
    for (int64_t axis = 0; axis < dims; ++axis) {
      Window &window = mirror.windows[axis];
      SymInt before = window.getSpan() - 1 - window.before;
      SymInt after = spatial[axis] + window.before - window.count;
      if (!(eq(window.step, 1) && before >= 0 && after >= 0).isTrue())
        return std::nullopt;
      window = {window.size, 1, window.dilation, before, after, spatial[axis]};
      split = slice(split, axis + 3, window.size - 1, window.size, -1);
    }
    mirror.weight = reshape(transpose(split, 1, 2),
                            concat({groups * channels, filters}, getSpatialSizes(weight)));
    return mirror;
  }

  Tensor backward(const Tensor &narrow, const Shape &spatial) const {
    if (std::optional<Convolution> mirror = getMirror(spatial))
      return mirror->forward(narrow);
    requireValidWindows(narrow.getSize(0), spatial);
    return record(ConvolutionKind::Transposed, narrow, weight,
                  concat({narrow.getSize(0), groups * channels}, spatial));
  }

  Tensor getWeightGradient(const Tensor &wide, const Tensor &narrow) const {
    requireValidWindows(wide.getSize(0), getSpatialSizes(wide));
    return record(ConvolutionKind::WeightGradient, wide, narrow, weight.getSizes());
  }

  Tensor weight;
  /// For each group, `channels` on the wide side become `filters` on the narrow one.
  SymInt groups, channels, filters;
  int64_t dims;
  Windows windows;
};

/// A convolution of either direction, fitted to its input.
struct Layer : Convolution {
  Layer(const Tensor &given, const Tensor &weight, const Shape &stride, const Shape &before,
        const Shape &after, const Shape &dilation, const std::optional<Shape> &outputPadding,
        SymInt groups)
      : Convolution(weight, groups), isTransposed(outputPadding),
        input(accept(given, isTransposed ? filters : channels)),
        outputSizes{input.getSize(0), groups * (isTransposed ? channels : filters)} {
    for (int64_t axis = 0; axis < dims; ++axis) {
      auto pick = [&](const Shape &values, std::string_view name) {
        return expandToAxes(values, dims, name)[axis];
      };
      SymInt step = pick(stride, "stride"), gap = pick(dilation, "dilation"),
             front = pick(before, "padding"), back = pick(after, "padding");
      SymInt size = weight.getSize(axis + 2), own = input.getSize(axis + 2), length = own;
      if (isTransposed) {
        SymInt extra = pick(*outputPadding, "output padding");
        require(extra >= 0 && extra < max(max(step, gap), 1),
                "the output padding {} must be less than the stride or the dilation", extra);
        requireValidSizes({own, max(step, 1)});
        length = (own - 1) * step + gap * (size - 1) + 1 - front - back + extra;
        require(own > 0 && length > 0, "the input {} is too small for this padding", given);
      }
      Window &window = windows.emplace_back(Window::fit(length, size, step, gap, front, back));
      if (isTransposed)
        window.count = own;
      outputSizes.push_back(isTransposed ? length : window.count);
    }
  }

  Tensor run(const OptionalTensor &bias) const {
    Tensor result = isTransposed ? backward(input, {outputSizes.begin() + 2, outputSizes.end()})
                                 : forward(input);
    if (bias) {
      requireSameDType(input, *bias);
      Tensor matched = widen(matchSizes(*bias, {outputSizes[1]}, "the bias"));
      result = result + reshape(matched, concat(matched.getSizes(), Shape(dims, 1)));
    }
    return result.to(input.getDType());
  }

  bool isTransposed;
  Tensor input;
  Shape outputSizes;
};
} // namespace

/// PyTorch's result has the channels-last strides if an operand has them.
static Tensor withStridesOf(const Tensor &result, const Tensor &input, const Tensor &weight) {
  MemoryFormat format =
      result.getRank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3D;
  auto hasFormat = [&](const Tensor &operand) {
    return isContiguous(operand, format) && !isContiguous(operand);
  };
  bool follows = result.getRank() > 3 && (hasFormat(input) || hasFormat(weight));
  return result.copy(getStridesOfCopy(result, follows ? format : MemoryFormat::Contiguous));
}

Tensor ops::convolvePadded(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                           const Shape &stride, const Shape &before, const Shape &after,
                           const Shape &dilation, const std::optional<Shape> &outputPadding,
                           SymInt groups) {
  Layer layer(input, weight, stride, before, after, dilation, outputPadding, groups);
  return withStridesOf(layer.run(bias), input, weight);
}

static Tensor convolution(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                          const Shape &stride, const Shape &padding, const Shape &dilation,
                          bool isTransposed, const Shape &outputPadding, SymInt groups) {
  return convolvePadded(input, weight, bias, stride, padding, padding, dilation,
                        isTransposed ? std::optional(outputPadding) : std::nullopt, groups);
}

static Gradients convolutionBackward(const Tensor &given, const Tensor &input, const Tensor &weight,
                                     const std::optional<Shape> & /*biasSizes*/,
                                     const Shape &stride, const Shape &padding,
                                     const Shape &dilation, bool isTransposed,
                                     const Shape &outputPadding, SymInt groups,
                                     const std::vector<bool> &isWanted) {
  requireFloat(input);
  requireSameDType(input, given);
  Layer layer(input, weight, stride, padding, padding, dilation,
              isTransposed ? std::optional(outputPadding) : std::nullopt, groups);
  matchSizes(given, layer.outputSizes, "the gradient");
  Tensor grad = respell(given, layer.outputSizes);
  Tensor inputGrad =
      isTransposed ? layer.forward(grad) : layer.backward(grad, getSpatialSizes(input));
  Tensor weightGrad = isTransposed ? layer.getWeightGradient(grad, layer.input)
                                   : layer.getWeightGradient(layer.input, grad);
  DType dtype = input.getDType();
  return keepWanted(isWanted, {withStridesOf(inputGrad.to(dtype), input, weight),
                               withStridesOf(weightGrad.to(dtype), input, weight),
                               sum(moveAxis(grad, 1, -1), getAxisRange(layer.dims + 1))});
}

template <int Dims>
static Tensor conv(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                   const Shape &stride, const Shape &padding, const Shape &dilation,
                   SymInt groups) {
  return restoreBatch(convolution(addBatch(input, Dims), weight, bias, stride, padding, dilation,
                                  false, {}, groups),
                      input, Dims);
}

template <int Dims>
static Tensor convWithMode(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                           const Shape &stride, const std::string &mode, const Shape &dilation,
                           SymInt groups) {
  if (mode == "valid")
    return conv<Dims>(input, weight, bias, stride, {0}, dilation, groups);
  require(mode == "same", "expected the padding valid or same, got '{}'", mode);
  require(expandToAxes(stride, Dims, "stride") == Shape(Dims, 1),
          "the padding 'same' needs a stride of 1, got {}", stride);
  Shape before, after;
  for (int64_t axis = 0; axis < Dims; ++axis) {
    SymInt total = expandToAxes(dilation, Dims, "dilation")[axis] * (weight.getSize(axis + 2) - 1);
    before.push_back(floorDiv(total, 2));
    after.push_back(total - before.back());
  }
  return restoreBatch(convolvePadded(addBatch(input, Dims), weight, bias, stride, before, after,
                                     dilation, std::nullopt, groups),
                      input, Dims);
}

template <int Dims>
static Tensor convTranspose(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                            const Shape &stride, const Shape &padding, const Shape &outputPadding,
                            SymInt groups, const Shape &dilation) {
  return restoreBatch(convolution(addBatch(input, Dims), weight, bias, stride, padding, dilation,
                                  true, outputPadding, groups),
                      input, Dims);
}

static Windows fitPatches(const Shape &spatial, const Shape &kernel, const Shape &dilation,
                          const Shape &padding, const Shape &stride) {
  for (const Shape &pair : {spatial, kernel, dilation, padding, stride})
    require(pair.size() == 2, "expected a height and a width, got {}", pair);
  Windows windows;
  for (int axis : {0, 1})
    windows.push_back(Window::fit(spatial[axis], kernel[axis], stride[axis], dilation[axis],
                                  padding[axis], padding[axis]));
  return windows;
}

static Tensor imageToColumns(const Tensor &self, const Shape &kernel, const Shape &dilation,
                             const Shape &padding, const Shape &stride) {
  Tensor x = addBatch(self, 2);
  Windows windows = fitPatches(getSpatialSizes(x), kernel, dilation, padding, stride);
  Tensor patches = permute(getWindows(x, windows, 0, false), {0, 1, 4, 5, 2, 3});
  Shape sizes{x.getSize(0), x.getSize(1) * product(kernel),
              product(collect(windows, &Window::count))};
  return restoreBatch(reshape(patches, sizes), self, 2);
}

static Tensor columnsToImage(const Tensor &self, const Shape &spatial, const Shape &kernel,
                             const Shape &dilation, const Shape &padding, const Shape &stride) {
  requireValidSizes(spatial);
  Windows windows = fitPatches(spatial, kernel, dilation, padding, stride);
  Tensor x = addBatch(self, 1);
  Shape counts = collect(windows, &Window::count);
  SymInt batch = x.getSize(0), channels = floorDiv(x.getSize(1), product(kernel));
  x = matchSizes(x, {batch, channels * product(kernel), product(counts)}, "the columns");
  Tensor patches = reshape(x, concat({batch, channels}, concat(kernel, counts)));
  return restoreBatch(addWindows(permute(patches, {0, 1, 4, 5, 2, 3}), windows, spatial, false),
                      self, 1);
}

template <>
void ops::registerFamily<"Convolution">(OpRegistry &ops) {
  ops.add("aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] "
          "padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> "
          "Tensor",
          convolution);
  ops.add("aten::_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] "
          "padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, "
          "bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32) -> Tensor",
          convolution);
  ops.add("aten::_convolution.deprecated(Tensor input, Tensor weight, Tensor? bias, SymInt[] "
          "stride, SymInt[] padding, SymInt[] dilation, bool transposed, int[] output_padding, "
          "SymInt groups, bool benchmark, bool deterministic, bool cudnn_enabled) -> Tensor",
          convolution);
  ops.add(
      "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? "
      "bias_sizes, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] "
      "output_padding, SymInt groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      convolutionBackward);
  ops.add("aten::conv1d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=[1], "
          "SymInt[1] padding=[0], SymInt[1] dilation=[1], SymInt groups=1) -> Tensor",
          conv<1>);
  ops.add("aten::conv1d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] "
          "stride=[1], str padding=\"valid\", SymInt[1] dilation=[1], SymInt groups=1) -> Tensor",
          convWithMode<1>);
  ops.add("aten::conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] "
          "stride=[1], SymInt[1] padding=[0], SymInt[1] output_padding=[0], SymInt groups=1, "
          "SymInt[1] dilation=[1]) -> Tensor",
          convTranspose<1>);
  ops.add("aten::conv2d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=[1, 1], "
          "SymInt[2] padding=[0, 0], SymInt[2] dilation=[1, 1], SymInt groups=1) -> Tensor",
          conv<2>);
  ops.add(
      "aten::conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=[1, "
      "1], str padding=\"valid\", SymInt[2] dilation=[1, 1], SymInt groups=1) -> Tensor",
      convWithMode<2>);
  ops.add("aten::conv_transpose2d.input(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] "
          "stride=[1, 1], SymInt[2] padding=[0, 0], SymInt[2] output_padding=[0, 0], SymInt "
          "groups=1, SymInt[2] dilation=[1, 1]) -> Tensor",
          convTranspose<2>);
  ops.add(
      "aten::conv3d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] stride=[1, 1, 1], "
      "SymInt[3] padding=[0, 0, 0], SymInt[3] dilation=[1, 1, 1], SymInt groups=1) -> Tensor",
      conv<3>);
  ops.add(
      "aten::conv3d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] stride=[1, "
      "1, 1], str padding=\"valid\", SymInt[3] dilation=[1, 1, 1], SymInt groups=1) -> Tensor",
      convWithMode<3>);
  ops.add("aten::conv_transpose3d.input(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] "
          "stride=[1, 1, 1], SymInt[3] padding=[0, 0, 0], SymInt[3] output_padding=[0, 0, 0], "
          "SymInt groups=1, SymInt[3] dilation=[1, 1, 1]) -> Tensor",
          convTranspose<3>);
  ops.add("aten::im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] "
          "stride) -> Tensor",
          imageToColumns);
  ops.add("aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
          "int[2] padding, int[2] stride) -> Tensor",
          columnsToImage);
}

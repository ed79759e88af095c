/// The standard ops that others build on, and what their definitions share.
#pragma once

#include "../ATen/Windows.h"
#include "Define.h"

namespace rushlight::ops::onnx {

/// The place of `text` among the values that the attribute `name` may have.
template <typename Mode = size_t>
Mode parseMode(std::string_view name, const std::string &text,
               std::initializer_list<std::string_view> modes) {
  const auto *found = std::ranges::find(modes, text);
  if (found == modes.end())
    fail("'{}' must be one of {}, got '{}'", name,
         join(std::vector<std::string>(modes.begin(), modes.end()), ", "), text);
  return Mode(found - modes.begin());
}

/// An input of one element, whatever its rank, as a tensor of rank 0.
Tensor getScalar(const Tensor &tensor, std::string_view name);

/// The attributes that place windows on an image. A list that is empty has its default.
struct Sliding {
  enum class AutoPad : uint8_t { NotSet, SameUpper, SameLower, Valid };

  Sliding(int64_t dims, const std::string &autoPad, const Shape &dilations, const Shape &pads,
          const Shape &strides);

  /// Replaces the padding of an axis with `total`, split as `autoPad` says.
  void splitPadding(int64_t axis, SymInt total);
  /// Works out any automatic padding, and counts the windows.
  Windows fit(const Shape &spatial, const Shape &kernel);
  bool isSame() const { return autoPad == AutoPad::SameUpper || autoPad == AutoPad::SameLower; }

  AutoPad autoPad;
  Shape dilations, strides, before, after;
};

/// The sizes after the batch and the channels, of which there must be some.
Shape getSpatialSizes(const Tensor &image);

/// It is left in the compute type.
Tensor logSoftmax(const Tensor &x, const Axes &axes);
/// Conv, which also takes integers.
Tensor convolve(const Tensor &x, const Tensor &weight, const OptionalTensor &bias,
                const std::string &autoPad, const Shape &dilations, SymInt groups,
                const Shape &kernel, const Shape &pads, const Shape &strides);
Tensor averagePool(const Tensor &x, const std::string &autoPad, bool roundsUp, bool countsPadding,
                   const Shape &dilations, const Shape &kernel, const Shape &pads,
                   const Shape &strides);
Tensor gemm(const Tensor &a, const Tensor &b, const OptionalTensor &c, double alpha, double beta,
            bool transposesA, bool transposesB);
/// Gives Y, Y_h and Y_c.
TensorTriple runLstm(const Tensor &x, const Tensor &w, const Tensor &r, const OptionalTensor &b,
                     const OptionalTensor &lengths, const OptionalTensor &hidden,
                     const OptionalTensor &memory, const OptionalTensor &peepholes,
                     const std::vector<double> &alphas, const std::vector<double> &betas,
                     const std::vector<std::string> &activations, std::optional<double> clip,
                     const std::string &direction, std::optional<SymInt> width, bool isBatchFirst,
                     bool couplesGates);

} // namespace rushlight::ops::onnx

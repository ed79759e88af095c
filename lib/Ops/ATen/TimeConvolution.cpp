/// The convolution of [time, batch, channels] with a weight of [taps, inputs, outputs].
#include "Compose.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor toBatchFirst(const Tensor &sequence) {
  requireRank(sequence, 3, "the sequence");
  return moveAxis(sequence, 0, 2);
}

static Tensor reverseWeight(const Tensor &weight) {
  requireRank(weight, 3, "the weight");
  return transpose(weight, 0, 2);
}

static Tensor convolve(const Tensor &self, const Tensor &weight, const Tensor &bias,
                       SymInt padding) {
  return moveAxis(callOp("aten.conv1d", {toBatchFirst(self), reverseWeight(weight), bias,
                                         toList({1}), toList({padding})}),
                  2, 0);
}

static TensorTriple convolveBackward(const Tensor &grad, const Tensor &input, const Tensor &weight,
                                     const Tensor &bias, SymInt padding) {
  Value one = toList({1}), wantsAll = toList({1, 1, 1});
  std::vector<Value> gradients = callForAll(
      "aten.convolution_backward",
      {toBatchFirst(grad), toBatchFirst(input), reverseWeight(weight), toList(bias.getSizes()), one,
       toList({padding}), one, SymBool(false), toList({0}), SymInt(1), wantsAll});
  return {moveAxis(std::get<Tensor>(gradients[0]), 2, 0),
          reverseWeight(std::get<Tensor>(gradients[1])), std::get<Tensor>(gradients[2])};
}

template <>
void ops::registerFamily<"TimeConvolution">(OpRegistry &ops) {
  ops.add("aten::conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor", convolve);
  ops.add("aten::conv_tbc_backward(Tensor self, Tensor input, Tensor weight, Tensor bias, int pad) "
          "-> (Tensor, Tensor, Tensor)",
          convolveBackward);
}

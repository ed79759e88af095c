/// Random numbers and dropout. They have ONNX's distributions, but no other runtime's sequence.
#include "Layers.h"

#include <bit>

namespace rushlight::ops::onnx {

using Seed = std::optional<double>;

/// A node with a seed draws the same numbers in each call, and leaves the program's generator
/// alone.
static Tensor drawFrom(Seed seed, const std::function<Tensor()> &draw) {
  if (!seed)
    return draw();
  Tensor state = getGraph().getRandomState(), saved = state.copy();
  state.write(Tensor::fromInteger(std::bit_cast<int64_t>(*seed)));
  Tensor result = draw();
  state.write(saved);
  return result;
}

static Tensor normal(const Shape &sizes, DType dtype, double mean, double deviation, Seed seed) {
  Tensor standard = drawFrom(seed, [&] { return aten("randn", sizes, getComputeType(dtype)); });
  return (scale(standard, deviation) + mean).to(dtype);
}

static Tensor uniform(const Shape &sizes, DType dtype, double low, double high, Seed seed) {
  requireValidSizes(sizes);
  return drawFrom(seed, [&] { return aten("uniform", full(sizes, 0, dtype), low, high); });
}

template <auto Draw>
static Tensor drawLike(const Tensor &input, OptionalDType dtype, double first, double second,
                       Seed seed) {
  return Draw(input.getSizes(), dtype.value_or(input.getDType()), first, second, seed);
}

static Tensor bernoulli(const Tensor &input, OptionalDType dtype, Seed seed) {
  return drawFrom(seed, [&] { return aten("bernoulli", input); })
      .to(dtype.value_or(input.getDType()));
}

static Tensor multinomial(const Tensor &logits, DType dtype, SymInt count, Seed seed) {
  requireRank(logits, 2, "the input");
  Tensor weights = Softmax(logits, {1}).exponentials;
  return drawFrom(seed, [&] { return aten("multinomial", weights, count, true); }).to(dtype);
}

/// Before opset 12 nothing is dropped, and before opset 10 the mask has the dtype of the data.
static TensorPair keepAll(const Tensor &x, double /*ratio*/) {
  return {x, full(x.getSizes(), 1, getOpset() < 10 ? x.getDType() : DType::Bool)};
}

static TensorPair dropout(const Tensor &x, const OptionalTensor &givenRatio, bool trains,
                          std::optional<int64_t> seed) {
  if (!trains)
    return keepAll(x, 0);
  Tensor ratio = givenRatio ? getScalar(*givenRatio, "ratio").to(DType::F32) : Operand(0.5);
  Tensor isKept = drawFrom(seed, [&] { return drawBools(x.getSizes(), 1 - ratio); });
  Tensor result = (widenFloat(x) * isKept / (1 - ratio)).to(x.getDType());
  return {guardAll(result, (ratio >= 0) & (ratio < 1),
                   makeMessage("{} ratio does not lie from 0 up to 1")),
          isKept};
}

template <>
void registerFamily<"Random">(Registry &ops) {
  ops.add(
      1,
      "RandomNormal(*, int[] shape, ScalarType dtype=1, float mean=0.0, float scale=1.0, float? "
      "seed)",
      normal);
  ops.add(1,
          "RandomNormalLike(Tensor input, *, ScalarType? dtype, float mean=0.0, float scale=1.0, "
          "float? seed)",
          drawLike<normal>);
  ops.add(1,
          "RandomUniform(*, int[] shape, ScalarType dtype=1, float low=0.0, float high=1.0, float? "
          "seed)",
          uniform);
  ops.add(1,
          "RandomUniformLike(Tensor input, *, ScalarType? dtype, float low=0.0, float high=1.0, "
          "float? seed)",
          drawLike<uniform>);
  ops.add(15, "Bernoulli(Tensor input, *, ScalarType? dtype, float? seed)", bernoulli);
  ops.add(7, "Multinomial(Tensor input, *, ScalarType dtype=6, int sample_size=1, float? seed)",
          multinomial);
  ops.add(7, "Dropout(Tensor data, *, float ratio=0.5)", keepAll);
  ops.add(12, "Dropout(Tensor data, Tensor? ratio, bool training_mode=0, *, int? seed)", dropout);
}

} // namespace rushlight::ops::onnx

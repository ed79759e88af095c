/// Random numbers and dropout. They have PyTorch's distributions, but not its sequence.
#include "Compose.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

static std::tuple<> manualSeed(const Operand &seed) {
  getGraph().getRandomState().write(seed.to(DType::I64));
  return {};
}

/// Makes a tensor of random elements.
using Draw = Tensor (*)(const Shape &, DType);

static Tensor drawStandardUniform(const Shape &sizes, DType dtype) {
  return drawUniform(sizes, dtype).to(dtype);
}

/// By the method of Box and Muller, left in the compute type.
static Tensor drawWideNormal(const Shape &sizes, DType dtype) {
  Tensor radius = sqrt(-2 * log(1 - drawUniform(sizes, getComputeType(dtype))));
  Tensor angle = drawUniform(sizes, getComputeType(dtype)) * (2 * std::numbers::pi);
  return radius * apply(MapKind::Cos, {angle});
}

static Tensor drawStandardNormal(const Shape &sizes, DType dtype) {
  return drawWideNormal(sizes, dtype).to(dtype);
}

static Tensor withFormat(const Tensor &result, const Tensor &self, OptionalFormat format) {
  return result.copy(getStridesOfCopy(self, format.value_or(MemoryFormat::Preserve)));
}

template <Draw How>
static Tensor drawn(const Shape &sizes, OptionalDType dtype) {
  return How(sizes, dtype.value_or(DType::F32));
}

template <Draw How>
static Tensor drawnLike(const Tensor &self, OptionalDType dtype, OptionalFormat format) {
  return withFormat(How(self.getSizes(), dtype.value_or(self.getDType())), self, format);
}

static Tensor integersBetween(SymInt low, SymInt high, const Shape &sizes, OptionalDType dtype) {
  require(low < high, "there is no integer from {} up to {}", low, high);
  Tensor bits = drawBits(sizes), count = Operand(high) - low;
  Tensor offsets = apply(MapKind::Rem, {bits & std::numeric_limits<int64_t>::max(), count});
  // A range of more than 2^63 integers has a count that wraps, and holds at least half of all bits.
  Tensor folded = where((bits >= low) & (bits < high), bits, bits - count);
  return where(count > 0, offsets + low, folded).to(dtype.value_or(DType::I64));
}

static Tensor integersBelow(SymInt high, const Shape &sizes, OptionalDType dtype) {
  return integersBetween(0, high, sizes, dtype);
}

static Tensor integersLike(const Tensor &self, SymInt low, SymInt high, OptionalDType dtype,
                           OptionalFormat format) {
  return withFormat(integersBetween(low, high, self.getSizes(), dtype.value_or(self.getDType())),
                    self, format);
}

/// The greatest integer up to which `dtype` holds them all.
static int64_t getGreatestExact(DType dtype) {
  require(!isComplex(dtype), "complex numbers have no order");
  if (isFloat(dtype))
    return int64_t(1) << (dtype == DType::F64   ? 53
                          : dtype == DType::F32 ? 24
                          : dtype == DType::F16 ? 11
                                                : 8);
  if (dtype <= DType::U8)
    return dtype == DType::Bool ? 1 : 255;
  return std::numeric_limits<int64_t>::max() >> (64 - 8 * getByteSize(dtype));
}

static Tensor integersFrom(const Tensor &self, int64_t low, std::optional<int64_t> high) {
  DType dtype = self.getDType();
  int64_t greatest = getGreatestExact(dtype);
  require(isFloat(dtype) || (low >= *getLowest(dtype).getKnownInteger() &&
                             (!high || *high <= low || *high - 1 <= greatest))
                                .isTrue(),
          "the bounds lie outside the range of {}", dtype);
  return integersLike(self, low, high.value_or(greatest + (dtype != DType::I64)), dtype,
                      std::nullopt);
}

static Tensor uniform(const Tensor &self, double from, double to) {
  require(from <= to, "the lower bound must not exceed the upper one");
  DType dtype = self.getDType();
  Tensor result = (drawUniform(self.getSizes(), dtype) * (to - from) + from).to(dtype);
  return where(equal(result, to), from, result); // Rounding may reach the bound that is left out.
}

static Tensor normalOfSizes(const Operand &mean, const Operand &deviation, const Shape &sizes,
                            OptionalDType given) {
  require(deviation.getKnownFloat().value_or(0) >= 0,
          "the standard deviation must not be negative");
  DType dtype = given.value_or(DType::F32);
  return (drawWideNormal(sizes, dtype) * deviation + mean).to(dtype);
}

static Tensor normal(const Operand &mean, const Operand &deviation) {
  return normalOfSizes(mean, deviation, broadcastSizes(mean.getSizes(), deviation.getSizes()),
                       (mean.isNumber() ? deviation : mean).getDType());
}

static Tensor normalLike(const Tensor &self, const Operand &mean, const Operand &deviation) {
  return normalOfSizes(mean, deviation, self.getSizes(), self.getDType());
}

static Tensor exponential(const Tensor &self, double rate) {
  require(rate > 0, "the rate must be positive");
  Tensor uniform = drawUniform(self.getSizes(), getComputeType(self.getDType()));
  // Samplers divide by the result, so it is never 0.
  return (-log1p(-maximum(uniform, 0x1p-54)) / rate).to(self.getDType());
}

static Tensor bernoulli(const Tensor &self, const Operand &probability) {
  broadcastTo(probability, self.getSizes()); // Checks the sizes.
  Tensor result = drawBools(self.getSizes(), probability).to(self.getDType());
  return guardAll(result, (probability >= 0) & (probability <= 1),
                  makeMessage("{} probabilities do not lie between 0 and 1"));
}

/// A leaky ReLU whose slopes are drawn in training, when they also replace `noise`.
static TensorPair randomRelu(const Tensor &self, const Tensor &noise, double lower, double upper,
                             bool train) {
  requireFloat(self);
  require(lower <= upper, "the lower bound must not exceed the upper one");
  if (!train)
    return {where(self > 0, self, self * ((lower + upper) / 2)), noise};
  Tensor slopes = where(self <= 0, uniform(self, lower, upper), 1);
  return {self * slopes, matchSizes(slopes, noise.getSizes(), "the noise").to(noise.getDType())};
}

static Tensor randomReluWithNoise(const Tensor &self, const Tensor &noise, double lower,
                                  double upper, bool train) {
  auto [result, slopes] = randomRelu(self, noise, lower, upper, train);
  if (train)
    noise.write(slopes);
  return result;
}

static Tensor randomReluBackward(const Tensor &grad, const Tensor &self, const Tensor &noise,
                                 double lower, double upper, bool train, bool /*selfIsResult*/) {
  return train ? noise * grad : where(self > 0, grad, grad * ((lower + upper) / 2));
}

static Tensor permutation(SymInt count, OptionalDType dtype) {
  return argsort(drawBits({count}), false, count).to(dtype.value_or(DType::I64));
}

/// Looks uniform numbers up in the running share of the weights.
static Tensor drawWithReplacement(const Tensor &weights, SymInt count) {
  int64_t last = weights.getRank() - 1;
  // The maximum keeps a class without weight from getting a rounding error as its share.
  Tensor sums =
      scan(Combiner::Max, where(weights > 0, scan(Combiner::Sum, weights.to(DType::F64), last), 0),
           last);
  Tensor draws = drawUniform(withSize(weights.getSizes(), last, count), DType::F64);
  return callOp("aten.searchsorted.Tensor", {sums / slice(sums, last, sums.getSize(last) - 1, 1),
                                             draws, SymBool(false), SymBool(true)});
}

static Tensor multinomial(const Tensor &self, SymInt count, bool replaces) {
  require(self.getRank() == 1 || self.getRank() == 2, "expected a vector or a matrix, got {}",
          self);
  SymInt classes = self.getSize(-1);
  require(count > 0 && classes > 0 && (replaces || count <= classes),
          "cannot draw {} of {} classes", count, classes);
  Tensor weights = widenFloat(self);
  // Otherwise a race, in which each class finishes after an exponential time at its own rate.
  Tensor winners = replaces && count != 1 ? drawWithReplacement(weights, count)
                                          : argsort(weights / exponential(weights, 1), true, count);
  Tensor isValid =
      (weights >= 0) & (weights < infinity) & (amax(weights, self.getAxes({-1}), KeepDim) > 0);
  return guardAll(winners, isValid,
                  makeMessage("{} weights are negative, not finite, or in a row of zeros"));
}

/// The in-place form of an op whose name does not follow from the other's.
template <auto Function, typename... Operands>
static Tensor inPlace(const Tensor &self, const Operands &...operands) {
  if (Tensor result = Function(self, operands...); !result.isSameAs(self))
    self.write(result);
  return self;
}

template <bool DropsChannels>
static Tensor dropout(const Tensor &input, double p, bool train) {
  require(p >= 0 && p <= 1, "the probability must lie between 0 and 1");
  if (!train || p == 0)
    return input;
  Shape sizes = input.getSizes();
  if (DropsChannels)
    sizes = concat({input.getSize(0), input.getSize(1)}, Shape(input.getRank() - 2, 1));
  return withFormat(std::get<0>(dropElements(input, p, sizes)), input, std::nullopt);
}

static TensorPair nativeDropout(const Tensor &input, double p, std::optional<bool> train) {
  if (train == false)
    return {input, full(input.getSizes(), 1, DType::Bool)};
  return dropElements(input, p, input.getSizes());
}

static Tensor dropoutBackward(const Tensor &grad, const Tensor &mask, const Operand &factor) {
  return grad * mask * factor;
}

template <>
void ops::registerFamily<"Random">(OpRegistry &ops) {
  ops.add("aten::manual_seed(int seed) -> ()", manualSeed);
  ops.add("aten::rand(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          drawn<drawStandardUniform>);
  ops.add("aten::rand.generator(SymInt[] size, *, Generator? generator, ScalarType? dtype=None, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          drawn<drawStandardUniform>);
  ops.add("aten::rand_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
          drawnLike<drawStandardUniform>);
  ops.add("aten::randn(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          drawn<drawStandardNormal>);
  ops.add("aten::randn.generator(SymInt[] size, *, Generator? generator, ScalarType? dtype=None, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          drawn<drawStandardNormal>);
  ops.add("aten::randn_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
          drawnLike<drawStandardNormal>);
  ops.add("aten::randint(SymInt high, SymInt[] size, *, ScalarType? dtype=4, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None) -> Tensor",
          integersBelow);
  ops.add(
      "aten::randint.generator(SymInt high, SymInt[] size, *, Generator? generator, ScalarType? "
      "dtype=4, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
      integersBelow);
  ops.add("aten::randint.low(SymInt low, SymInt high, SymInt[] size, *, ScalarType? dtype=4, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          integersBetween);
  ops.add("aten::randint.low_generator(SymInt low, SymInt high, SymInt[] size, *, Generator? "
          "generator, ScalarType? dtype=4, Layout? layout=None, Device? device=None, bool? "
          "pin_memory=None) -> Tensor",
          integersBetween);
  ops.add("aten::randint_like.low_dtype(Tensor self, SymInt low, SymInt high, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, "
          "MemoryFormat? memory_format=None) -> Tensor",
          integersLike);
  ops.add("aten::randint_like(Tensor self, SymInt high, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None, MemoryFormat? "
          "memory_format=None) -> Tensor",
          [](const Tensor &self, SymInt high, OptionalDType dtype, OptionalFormat format) {
            return integersLike(self, 0, high, dtype, format);
          });
  ops.add("aten::random(Tensor self, *, Generator? generator=None) -> Tensor",
          [](const Tensor &self) { return integersFrom(self, 0, std::nullopt); });
  ops.add("aten::random.to(Tensor self, int to, *, Generator? generator=None) -> Tensor",
          [](const Tensor &self, int64_t high) { return integersFrom(self, 0, high); });
  ops.add(
      "aten::random.from(Tensor self, int from, int? to, *, Generator? generator=None) -> Tensor",
      integersFrom);
  ops.add("aten::uniform(Tensor self, float from=0., float to=1., *, Generator? generator=None) -> "
          "Tensor",
          uniform);
  ops.add(
      "aten::normal.Tensor_Tensor(Tensor mean, Tensor std, *, Generator? generator=None) -> Tensor",
      normal);
  ops.add("aten::normal.Tensor_float(Tensor mean, float std=1., *, Generator? generator=None) -> "
          "Tensor",
          normal);
  ops.add(
      "aten::normal.float_Tensor(float mean, Tensor std, *, Generator? generator=None) -> Tensor",
      normal);
  ops.add("aten::normal.float_float(float mean, float std, SymInt[] size, *, Generator? "
          "generator=None, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? "
          "pin_memory=None) -> Tensor",
          normalOfSizes);
  ops.add("aten::normal_functional(Tensor self, float mean=0., float std=1., *, Generator? "
          "generator=None) -> Tensor",
          normalLike);
  ops.add("aten::normal_(Tensor(a!) self, float mean=0., float std=1., *, Generator? "
          "generator=None) -> Tensor(a!)",
          inPlace<normalLike, Operand, Operand>);
  ops.add("aten::exponential(Tensor self, float lambd=1., *, Generator? generator=None) -> Tensor",
          exponential);
  ops.add("aten::bernoulli(Tensor self, *, Generator? generator=None) -> Tensor",
          [](const Tensor &self) { return bernoulli(self, self); });
  ops.add("aten::bernoulli.p(Tensor self, float p, *, Generator? generator=None) -> Tensor",
          bernoulli);
  ops.add("aten::bernoulli.Tensor(Tensor self, Tensor p, *, Generator? generator=None) -> Tensor",
          bernoulli);
  ops.add("aten::bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None) -> "
          "Tensor(a!)",
          inPlace<bernoulli, Operand>);
  ops.addPointwise("aten::rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.33333333333333331, "
                   "bool training=False, Generator? generator=None) -> Tensor",
                   [](const Tensor &self, double lower, double upper, bool train) {
                     return std::get<0>(randomRelu(self, self, lower, upper, train));
                   });
  ops.addPointwise(
      "aten::rrelu_with_noise(Tensor self, Tensor(b!) noise, Scalar lower=0.125, Scalar "
      "upper=0.33333333333333331, bool training=False, Generator? generator=None) -> Tensor",
      randomReluWithNoise);
  ops.add("aten::rrelu_with_noise_functional(Tensor self, Tensor noise, Scalar lower=0.125, Scalar "
          "upper=0.33333333333333331, bool training=False, Generator? generator=None) -> (Tensor, "
          "Tensor noise_out)",
          randomRelu);
  ops.addPointwise("aten::rrelu_with_noise_backward(Tensor grad_output, Tensor self, Tensor noise, "
                   "Scalar lower, Scalar upper, bool training, bool self_is_result) -> Tensor",
                   randomReluBackward);
  ops.add("aten::randperm(SymInt n, *, ScalarType? dtype=4, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          permutation);
  ops.add("aten::randperm.generator(SymInt n, *, Generator? generator, ScalarType? dtype=4, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          permutation);
  ops.add("aten::multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, "
          "Generator? generator=None) -> Tensor",
          multinomial);

  // PyTorch's schemas do not say so, but outside training these return their operand itself.
  ops.add("aten::dropout(Tensor(a) input, float p, bool train) -> Tensor(a)", dropout<false>);
  ops.add("aten::feature_dropout(Tensor(a) input, float p, bool train) -> Tensor(a)",
          dropout<true>);
  ops.add("aten::dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
          inPlace<dropout<false>, double, bool>);
  ops.add("aten::feature_dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
          inPlace<dropout<true>, double, bool>);
  ops.add("aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
          nativeDropout);
  ops.addPointwise(
      "aten::native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
      dropoutBackward);
}

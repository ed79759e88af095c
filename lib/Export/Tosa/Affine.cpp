#include "Affine.h"

#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Value;

/// What `rescale` takes and gives, and every sum on the way, stays below this.
static constexpr double maxMagnitude = 0x1p30;

std::optional<Coefficients> tosa::combine(const Coefficients &x, const Coefficients &y,
                                          llvm::function_ref<double(double, double)> function) {
  if (!x.isUniform() && !y.isUniform() && x.axis != y.axis)
    return std::nullopt;
  Elements numbers;
  for (size_t index = 0; index < std::max(x.numbers.size(), y.numbers.size()); ++index)
    numbers.push_back(function(x[index], y[index]));
  return Coefficients(numbers, std::max(x.axis, y.axis));
}

Value tosa::spread(Rewriter &b, const Coefficients &coefficients, TensorType type) {
  if (coefficients.isUniform())
    return b.makeLiteral(type, coefficients.numbers);
  Value line = b.makeLiteral(type.with({type.getSizes()[coefficients.axis]}), coefficients.numbers);
  return b.spread(line, type.getShape(), coefficients.axis);
}

static Coefficients times(Coefficients coefficients, double factor) {
  for (double &number : coefficients.numbers)
    number *= factor;
  return coefficients;
}

static double getMagnitude(const Coefficients &coefficients) {
  auto [least, greatest] = std::ranges::minmax(coefficients.numbers);
  return std::max(-least, greatest);
}

Value Summand::center(Rewriter &b) const {
  Term wide = b.term(codes).to(DType::I32);
  return zeroPoint == 0 ? wide : wide - double(zeroPoint);
}

const Summand *Affine::getDequantized() const {
  bool isPlain = isSum() && summands.size() == 1 && summands.front().hasBytes() && offset.is(0);
  return isPlain ? &summands.front() : nullptr;
}

std::optional<Affine> Affine::add(const Coefficients &addend) const {
  Affine result = *this;
  bool isWhole = addend.isUniform() && addend[0] == std::trunc(addend[0]);
  if (hasLowestPadding || (isRounded && !isWhole) || (isClamped() && !addend.isUniform()))
    return std::nullopt;
  result.least += addend[0];
  result.greatest += addend[0];
  if (isRounded) {
    result.shift += addend[0];
    return result;
  }
  if (const Summand *only = getDequantized(); only && only->scale.is(1) && isWhole)
    if (double zeroPoint = double(only->zeroPoint) - addend[0];
        zeroPoint >= -128 && zeroPoint < 128) {
      result.summands.front().zeroPoint = int64_t(zeroPoint);
      return result;
    }
  std::optional<Coefficients> sum = combine(offset, addend, std::plus());
  if (!sum)
    return std::nullopt;
  result.offset = *sum;
  return result;
}

std::optional<Affine> Affine::add(const Affine &other) const {
  constexpr size_t maxSummands = 8;
  std::optional<Coefficients> sum = combine(offset, other.offset, std::plus());
  if (!sum || !isSum() || !other.isSum() || summands.size() + other.summands.size() > maxSummands)
    return std::nullopt;
  Affine result = *this;
  result.summands.append(other.summands);
  result.offset = *sum;
  result.isInexact |= other.isInexact;
  return result;
}

std::optional<Affine> Affine::multiply(const Coefficients &factor) const {
  if (isRounded || hasLowestPadding || (isClamped() && (!factor.isUniform() || factor[0] <= 0)))
    return std::nullopt;
  Affine result = *this;
  llvm::SmallVector<Coefficients *> all{&result.offset};
  for (Summand &summand : result.summands)
    all.push_back(&summand.scale);
  for (Coefficients *coefficients : all) {
    std::optional<Coefficients> product = combine(*coefficients, factor, std::multiplies());
    if (!product)
      return std::nullopt;
    *coefficients = *product;
  }
  if (isClamped()) {
    result.least *= factor[0];
    result.greatest *= factor[0];
  }
  // With few digits in the factor, the product of a code is exact.
  for (double number : factor.numbers) {
    int exponent = 0;
    double digits = std::ldexp(std::frexp(number, &exponent), 12);
    result.isInexact |= digits != std::trunc(digits);
  }
  return result;
}

Affine Affine::clamp(double low, double high) const {
  Affine result = *this;
  for (double *limit : {&result.least, &result.greatest})
    *limit = std::min(std::max(*limit, low), high);
  return result;
}

/// Nothing if the view spreads the coefficients' axis over several.
static std::optional<Coefficients> followView(mlir::Operation *view, const Coefficients &given) {
  constexpr int64_t maxCount = 1 << 16;
  if (given.isUniform())
    return given;
  Shape sizes = getShape(view->getResult(0)), variables = getVariables(".i", sizes);
  SymInt index = getViewedIndices(view, variables)[given.axis];
  if (index.isConstant())
    return given[index.getConstantTerm()];
  for (auto [axis, size, variable] : llvm::enumerate(sizes, variables)) {
    if (index.getSymbols() != Shape{variable} || !size.isConstant() || !(size <= maxCount).isTrue())
      continue;
    Elements numbers;
    for (int64_t place = 0; place < size.getConstantTerm(); ++place)
      numbers.push_back(given[index.substitute(variable, place).getConstantTerm()]);
    return Coefficients(numbers, int64_t(axis));
  }
  return std::nullopt;
}

std::optional<Affine> Affine::follow(Rewriter &b, mlir::Operation *view) const {
  Affine result = *this;
  std::optional<Coefficients> moved = followView(view, offset);
  if (!moved)
    return std::nullopt;
  result.offset = *moved;
  for (Summand &summand : result.summands) {
    moved = followView(view, summand.scale);
    if (!moved)
      return std::nullopt;
    summand.scale = *moved;
    summand.codes = b.repeat(view, summand.codes,
                             getTensorType(summand.codes).with(getShape(view->getResult(0))));
  }
  return result;
}

/// TOSA's op multiplies by an integer of 31 bits, and then shifts. No scale is negative.
static Value makeRescale(Rewriter &b, const Summand &input, DType dtype, int64_t zeroPoint) {
  constexpr int maxShift = 62;
  Elements multipliers, shifts;
  for (double scale : input.scale.numbers) {
    int exponent = 0;
    std::frexp(scale, &exponent);
    int shift = std::min(31 - exponent, maxShift);
    multipliers.push_back(std::min(std::round(std::ldexp(scale, shift)), double(INT32_MAX)));
    shifts.push_back(shift);
  }
  bool isPerChannel = !input.scale.isUniform();
  int64_t axis = input.scale.axis, last = getTensorType(input.codes).getRank() - 1;
  Value codes = isPerChannel ? b.shiftAxis(input.codes, axis, last) : input.codes;
  Shape channels{int64_t(shifts.size())};
  Value result = b.makeNative("rescale", getTensorType(codes).with(dtype),
                              {codes, b.makeLiteral(b.getTensor(DType::I32, channels), multipliers),
                               b.makeLiteral(b.getTensor(DType::I8, channels), shifts),
                               b.makeZeroPoint(getDType(codes), input.zeroPoint),
                               b.makeZeroPoint(dtype, zeroPoint)},
                              {{"scale32", b.getBoolAttr(true)},
                               {"per_channel", b.getBoolAttr(isPerChannel)},
                               {"input_unsigned", b.getBoolAttr(false)},
                               {"output_unsigned", b.getBoolAttr(false)}});
  return isPerChannel ? b.shiftAxis(result, last, axis) : result;
}

static Value addOffset(Rewriter &b, Value sums, Coefficients offset) {
  for (double &number : offset.numbers)
    number = std::round(number);
  return offset.is(0) ? sums : b.term(sums) + b.term(spread(b, offset, getTensorType(sums)));
}

/// A product's sums with the offset as their bias. Nothing if that is out of range, or if rounding
/// it to their unit would show in more than a few of the results.
static std::optional<Summand> addBias(Rewriter &b, Summand sums, const Coefficients &offset) {
  constexpr double maxUnit = 0x1p-4;
  std::optional<Coefficients> bias = combine(offset, sums.scale, std::divides());
  if (sums.hasBytes() || !bias || std::ranges::min(sums.scale.numbers) <= 0 ||
      getMagnitude(sums.scale) > maxUnit || getMagnitude(*bias) + sums.magnitude >= maxMagnitude)
    return std::nullopt;
  sums.codes = addOffset(b, sums.codes, *bias);
  return sums;
}

/// Adds the summands and the offset up, in units of a small fraction of the result's.
static std::optional<Summand> addUp(Rewriter &b, llvm::ArrayRef<Summand> summands,
                                    const Coefficients &offset) {
  constexpr double minParts = 0x1p8, maxParts = 0x1p20;
  double bound = getMagnitude(offset);
  for (const Summand &summand : summands)
    bound += getMagnitude(summand.scale) * summand.magnitude;
  double parts = std::min(maxParts, std::exp2(std::floor(std::log2(maxMagnitude / 2 / bound))));
  if (parts < minParts)
    return std::nullopt;
  Value total;
  for (Summand summand : summands) {
    Coefficients signs = summand.scale;
    summand.scale = times(summand.scale, parts);
    for (auto [scale, sign] : llvm::zip(summand.scale.numbers, signs.numbers)) {
      sign = scale < 0 ? -1 : 1;
      scale *= sign;
    }
    Term part = b.term(makeRescale(b, summand, DType::I32, 0));
    if (llvm::is_contained(signs.numbers, -1))
      part = part * b.term(spread(b, signs, getTensorType(part)));
    total = total ? b.term(total) + part : part;
  }
  return Summand{addOffset(b, total, times(offset, parts)), 1 / parts};
}

Value Affine::rescale(Rewriter &b, double bias) const {
  auto zeroPoint = int64_t(shift - bias);
  if (!llvm::isInt<8>(zeroPoint))
    return {};
  std::optional<Summand> total;
  if (const Summand &first = summands.front(); summands.size() == 1) {
    bool isDirect = offset.is(0) && std::ranges::min(first.scale.numbers) >= 0 &&
                    std::max(getMagnitude(first.scale), 1.) * first.magnitude < maxMagnitude / 2;
    total = isDirect ? first : addBias(b, first, offset);
  }
  total = total ? total : addUp(b, summands, offset);
  if (!total)
    return {};
  constexpr double roundingOfFloats = 1e-6;
  bool keepsCodes = total->hasBytes() && total->zeroPoint == zeroPoint &&
                    total->scale.isUniform() && std::abs(total->scale[0] - 1) < roundingOfFloats;
  Value codes = keepsCodes ? total->codes : makeRescale(b, *total, DType::I8, zeroPoint);
  if (least - bias == INT8_MIN && greatest - bias == INT8_MAX)
    return codes;
  return b.makeNative("clamp", getTensorType(codes), codes,
                      {{"min_val", b.getI8IntegerAttr(int8_t(least - bias))},
                       {"max_val", b.getI8IntegerAttr(int8_t(greatest - bias))}});
}

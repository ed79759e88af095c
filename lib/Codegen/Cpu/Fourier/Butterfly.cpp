#include "Butterfly.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;

static Phasor operator+(const Phasor &lhs, const Phasor &rhs) {
  return {lhs.real + rhs.real, lhs.imag + rhs.imag};
}

static Phasor operator-(const Phasor &lhs, const Phasor &rhs) {
  return {lhs.real - rhs.real, lhs.imag - rhs.imag};
}

static Phasor addScaled(const Phasor &sum, const Phasor &term, double factor) {
  return {multiplyAdd(term.real, factor, sum.real), multiplyAdd(term.imag, factor, sum.imag)};
}

/// Multiplies by -i. LLVM folds the negation into the next sum.
static Phasor turnQuarter(const Phasor &x) { return {x.imag, -x.real}; }

/// From the transforms of the even points and of the odd ones.
static Phasors transformEvenCount(const Phasors &points) {
  size_t half = points.size() / 2;
  std::array<Phasors, 2> parts;
  for (auto [index, point] : llvm::enumerate(points))
    parts[index % 2].push_back(point);
  Phasors even = emitButterfly(parts[0]), odd = emitButterfly(parts[1]), result(points.size());
  for (size_t index = 0; index < half; ++index) {
    size_t eighths = 4 * index / half;
    Phasor turned = eighths < 2 ? odd[index] : turnQuarter(odd[index]);
    if (eighths % 2 == 0) {
      result[index] = even[index] + turned;
      result[index + half] = even[index] - turned;
    } else {
      turned = turned + turnQuarter(turned);
      result[index] = addScaled(even[index], turned, M_SQRT1_2);
      result[index + half] = addScaled(even[index], turned, -M_SQRT1_2);
    }
  }
  return result;
}

/// Opposite points meet equal cosines and opposite sines, and so do opposite frequencies. That
/// leaves a quarter of the products.
static Phasors transformOddCount(const Phasors &points) {
  size_t count = points.size();
  Phasors sums, differences, result(count, points[0]);
  for (size_t index = 1; 2 * index < count; ++index) {
    sums.push_back(points[index] + points[count - index]);
    differences.push_back(points[index] - points[count - index]);
    result[0] = result[0] + sums.back();
  }
  for (size_t frequency = 1; 2 * frequency < count; ++frequency) {
    Phasor cosines = points[0], sines;
    for (size_t pair = 0; pair < sums.size(); ++pair) {
      double angle = 2 * M_PI * double((pair + 1) * frequency % count) / double(count);
      angle = std::remainder(angle, 2 * M_PI);
      double sine = std::sin(angle);
      cosines = addScaled(cosines, sums[pair], std::cos(angle));
      sines = pair == 0 ? Phasor{differences[0].real * sine, differences[0].imag * sine}
                        : addScaled(sines, differences[pair], sine);
    }
    result[frequency] = cosines + turnQuarter(sines);
    result[count - frequency] = cosines - turnQuarter(sines);
  }
  return result;
}

Phasors codegen::emitButterfly(const Phasors &points) {
  return points.size() % 2 == 0 ? transformEvenCount(points) : transformOddCount(points);
}

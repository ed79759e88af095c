/// The classical orthogonal polynomials. Each element has a degree of its own.
#include "../Elementary.h"

#include "rushlight/Ops/Loops.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The polynomial of degree `k + 1`, from those of the degrees `k` and `k - 1`.
using Recurrence =
    std::function<Tensor(const Tensor &k, const Tensor &current, const Tensor &previous)>;

/// Starts from 1 and `linear`. A negative degree gives 0.
static Tensor recur(const Tensor &degree, const Tensor &linear, const Recurrence &next) {
  auto isPending = [&](const Tensors &carried) {
    return (carried[2] + 1 <= degree) & (degree < infinity) & ~isNaN(carried[0]);
  };
  Tensor one = full({}, 1, DType::F64);
  Tensor result = runWhile(
      maxSize, {linear, broadcastTo(one, linear.getSizes()), one},
      [&](const Tensors &carried) {
        return amax(isPending(carried), getAxisRange(degree.getRank()));
      },
      [&](SymInt, const Tensors &carried) -> Tensors {
        const Tensor &current = carried[0], &previous = carried[1], &k = carried[2];
        return {where(isPending(carried), next(k, current, previous), current), current, k + 1};
      })[0];
  return where((degree >= 1) & (degree < infinity), result, (abs(degree) < 1).to(DType::F64));
}

/// Chebyshev's polynomial of the second kind, for an `x` from -1 to 1.
static Tensor getSineRatio(const Tensor &x, const Tensor &degree) {
  Tensor angle = map(MapKind::Acos, {abs(x)});
  Tensor ratio = where(equal(angle, 0), degree + 1, sin((degree + 1) * angle) / sin(angle));
  return where((x < 0) & (floor(degree * 0.5) * 2 < degree), -ratio, ratio);
}

/// The four kinds differ only in their polynomial of degree 1, which is `Slope * x + Offset`.
template <int Slope, int Offset, bool IsShifted>
static Tensor chebyshev(const Tensor &given, const Tensor &degree) {
  Tensor x = IsShifted ? 2 * given - 1 : given, linear = Slope * x + Offset;
  // The recurrence is exact more often, but takes a step for each degree. Beyond 1 it overflows.
  Tensor isDirect = (degree > 32) & (abs(x) <= 1), whole = floor(degree);
  Tensor direct = linear * getSineRatio(x, whole - 1) - getSineRatio(x, whole - 2);
  return where(isDirect, direct,
               recur(where(isDirect, 0, degree), linear,
                     [&](const Tensor &, const Tensor &current, const Tensor &previous) {
                       return 2 * x * current - previous;
                     }));
}

/// The physicists' polynomial has a `Scale` of 2, and the probabilists' one of 1.
template <int Scale>
static Tensor hermite(const Tensor &x, const Tensor &degree) {
  return recur(degree, Scale * x,
               [&](const Tensor &k, const Tensor &current, const Tensor &previous) {
                 return Scale * (x * current - k * previous);
               });
}

static Tensor laguerre(const Tensor &x, const Tensor &degree) {
  return recur(where(equal(x, 0), minimum(degree, 0), degree), 1 - x,
               [&](const Tensor &k, const Tensor &current, const Tensor &previous) {
                 return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
               });
}

static Tensor legendre(const Tensor &x, const Tensor &degree) {
  return recur(degree, x, [&](const Tensor &k, const Tensor &current, const Tensor &previous) {
    return ((2 * k + 1) * x * current - k * previous) / (k + 1);
  });
}

template <>
void ops::registerFamily<"Polynomials">(OpRegistry &ops) {
  auto add = [&](std::string_view name, Tensor (*function)(const Operand &, const Operand &)) {
    for (std::string_view overload :
         {"(Tensor x, Tensor n)", ".x_scalar(Scalar x, Tensor n)", ".n_scalar(Tensor x, Scalar n)"})
      ops.addPointwise(format("aten::special_{}{} -> Tensor", name, overload), function);
  };
  add("chebyshev_polynomial_t", binaryInDouble<chebyshev<1, 0, false>>);
  add("chebyshev_polynomial_u", binaryInDouble<chebyshev<2, 0, false>>);
  add("chebyshev_polynomial_v", binaryInDouble<chebyshev<2, -1, false>>);
  add("chebyshev_polynomial_w", binaryInDouble<chebyshev<2, 1, false>>);
  add("shifted_chebyshev_polynomial_t", binaryInDouble<chebyshev<1, 0, true>>);
  add("shifted_chebyshev_polynomial_u", binaryInDouble<chebyshev<2, 0, true>>);
  add("shifted_chebyshev_polynomial_v", binaryInDouble<chebyshev<2, -1, true>>);
  add("shifted_chebyshev_polynomial_w", binaryInDouble<chebyshev<2, 1, true>>);
  add("hermite_polynomial_h", binaryInDouble<hermite<2>>);
  add("hermite_polynomial_he", binaryInDouble<hermite<1>>);
  add("laguerre_polynomial_l", binaryInDouble<laguerre>);
  add("legendre_polynomial_p", binaryInDouble<legendre>);
}

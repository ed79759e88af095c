/// Names outside the ATen namespace, or of one overload alone, that stand for a defined op.
#include "Schema.h"

#include "rushlight/Support/Format.h"
#include "rushlight/Support/Parse.h"

#include <array>

using namespace rushlight;
using namespace rushlight::ops;

static constexpr auto aliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"aten.bernoulli.float", "aten.bernoulli.p"},
    {"aten.cuda", "aten.cpu"},
    {"linear_params.create", "quantized.linear_prepack"},
    {"per_tensor_affine.create", "aten._make_per_tensor_quantized_tensor"},
    {"prims.bessel_i0", "aten.i0"},
    {"prims.collapse_view", "aten.flatten.using_ints"},
    {"prims.conj", "aten.conj_physical"},
    {"prims.copy_to", "aten.copy_"},
    {"prims.erf_inv", "aten.erfinv"},
    {"prims.fill", "aten.fill.Scalar"},
    {"prims.pow", "aten.pow.Tensor_Tensor"},
    {"prims.reshape", "aten.view_copy"},
    {"prims.rev", "aten.flip"},
    {"prims.shift_left", "aten.bitwise_left_shift.Tensor"},
    {"prims.shift_right_arithmetic", "aten.bitwise_right_shift.Tensor"},
    {"prims.transpose", "aten.permute"},
    {"prims.where", "aten.where.self"},
    {"prims.bessel_i0e", "aten.special_i0e"},
    {"prims.bessel_i1", "aten.special_i1"},
    {"prims.bessel_i1e", "aten.special_i1e"},
});

/// The `prims` that are `aten.NAME`, `aten.NAME.Tensor` and `aten.special_NAME`.
static constexpr std::string_view plainPrims =
    "abs acos acosh asin asinh atan atan2 atanh bitwise_not cat ceil clone conj_physical cos cosh "
    "digamma erf erfc exp exp2 expm1 floor fmax fmin gcd hypot igamma igammac imag isfinite item "
    "lgamma log log10 log1p log2 maximum minimum neg nextafter real reciprocal round rsqrt sign "
    "signbit sin sinh sqrt tan tanh trunc";
static constexpr std::string_view tensorPrims =
    "add bitwise_and bitwise_or bitwise_xor eq fmod frexp ge gt le lt mul ne remainder sub";
static constexpr std::string_view specialPrims =
    "bessel_j0 bessel_j1 erfcx ndtri spherical_bessel_j0 zeta";

std::string ops::replaceAlias(std::string_view name) {
  for (auto [alias, usual] : aliases)
    if (name == alias)
      return std::string(usual);
  if (std::string_view stem = name; consumePrefix(stem, "prims.")) {
    if (isAmongWords(stem, plainPrims))
      return format("aten.{}", stem);
    if (isAmongWords(stem, tensorPrims))
      return format("aten.{}.Tensor", stem);
    if (isAmongWords(stem, specialPrims))
      return format("aten.special_{}", stem);
  }
  return std::string(name);
}

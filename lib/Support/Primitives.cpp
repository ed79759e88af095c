#include "rushlight/Support/Primitives.h"

#include <algorithm>
#include <array>

using namespace rushlight;

static constexpr auto mapNames = std::to_array<std::string_view>(
    {"floor",  "ceil",       "trunc", "round_even", "sqrt", "exp",   "expm1",      "log",
     "log1p",  "log2",       "sin",   "cos",        "tan",  "asin",  "acos",       "atan",
     "sinh",   "cosh",       "tanh",  "erf",        "pow",  "atan2", "neg",        "abs",
     "add",    "sub",        "mul",   "div",        "rem",  "min",   "max",        "equal",
     "less",   "less_equal", "not",   "and",        "or",   "xor",   "shift_left", "shift_right",
     "select", "complex",    "real",  "imag"});
static_assert(mapNames.size() == size_t(MapKind::Imag) + 1);

static constexpr auto combinerNames =
    std::to_array<std::string_view>({"sum", "product", "min", "max", "replace"});

static constexpr auto convolutionNames =
    std::to_array<std::string_view>({"forward", "transposed", "weight_gradient"});

int rushlight::getArity(MapKind kind) {
  using enum MapKind;
  if (kind == Select)
    return 3;
  return kind <= Erf || kind == Neg || kind == Abs || kind == Not || kind >= Real ? 1 : 2;
}

std::optional<DType> rushlight::getResultType(MapKind kind, DType dtype) {
  using enum MapKind;
  auto resultIf = [](bool accepted, DType result) {
    return accepted ? std::optional(result) : std::nullopt;
  };
  bool isWideFloat = dtype == DType::F32 || dtype == DType::F64;
  if (kind <= Atan2)
    return resultIf(isWideFloat, dtype);
  if (kind <= Rem)
    return resultIf(isWideFloat || isInteger(dtype), dtype);
  if (kind <= LessEqual)
    return resultIf(isWideFloat || isIntegerOrBool(dtype), kind <= Max ? dtype : DType::Bool);
  if (kind <= Xor)
    return resultIf(isIntegerOrBool(dtype), dtype);
  if (kind <= ShiftRight)
    return resultIf(isInteger(dtype), dtype);
  if (kind == Select)
    return dtype;
  if (kind != Complex)
    return resultIf(isComplex(dtype), getComponentType(dtype));
  for (DType whole : {DType::C32, DType::C64, DType::C128})
    if (getComponentType(whole) == dtype)
      return whole;
  return std::nullopt;
}

bool rushlight::accepts(Combiner combiner, DType dtype) {
  MapKind like = combiner <= Combiner::Product ? MapKind::Add : MapKind::Min;
  return combiner == Combiner::Replace || getResultType(like, dtype);
}

bool rushlight::isCostly(MapKind kind) {
  return (kind >= MapKind::Exp && kind <= MapKind::Atan2) || kind == MapKind::Rem;
}

template <typename Enum, typename Names>
static std::optional<Enum> parseName(const Names &names, std::string_view name) {
  auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(Enum(found - names.begin()));
}

std::string rushlight::toString(MapKind kind) { return std::string(mapNames[size_t(kind)]); }

std::string rushlight::toString(Combiner combiner) {
  return std::string(combinerNames[size_t(combiner)]);
}

std::string rushlight::toString(ConvolutionKind kind) {
  return std::string(convolutionNames[size_t(kind)]);
}

std::optional<MapKind> rushlight::parseMapKind(std::string_view name) {
  return parseName<MapKind>(mapNames, name);
}

std::optional<Combiner> rushlight::parseCombiner(std::string_view name) {
  return parseName<Combiner>(combinerNames, name);
}

std::optional<ConvolutionKind> rushlight::parseConvolutionKind(std::string_view name) {
  return parseName<ConvolutionKind>(convolutionNames, name);
}

/// Tensors whose elements follow from their positions: windows, and the indices of triangles.
#include "rushlight/Ops/Define.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::ops;

/// A window's value at each place from 0 to 1.
using Profile = std::function<Tensor(const Tensor &places)>;

static Tensor makeWindow(SymInt length, bool isPeriodic, OptionalDType given,
                         const Profile &profile) {
  DType dtype = given.value_or(DType::F32);
  require(isFloat(dtype), "expected a floating-point dtype, got {}", dtype);
  requireValidSizes({length});
  Tensor places = iota(length).to(DType::F64) / (isPeriodic ? length : length - 1);
  return where(Operand(eq(length, 1)), 1, profile(places)).to(dtype);
}

static Tensor cosineOfTurns(const Tensor &turns) {
  return apply(MapKind::Cos, {turns * (2 * std::numbers::pi)});
}

static Tensor raisedCosine(SymInt length, bool isPeriodic, double alpha, double beta,
                           OptionalDType dtype) {
  return makeWindow(length, isPeriodic, dtype,
                    [&](const Tensor &places) { return alpha - beta * cosineOfTurns(places); });
}

static Tensor hann(SymInt length, bool isPeriodic, OptionalDType dtype) {
  return raisedCosine(length, isPeriodic, 0.5, 0.5, dtype);
}

static Tensor hammingWithAlpha(SymInt length, bool isPeriodic, double alpha, OptionalDType dtype) {
  return raisedCosine(length, isPeriodic, alpha, 0.46, dtype);
}

static Tensor hamming(SymInt length, bool isPeriodic, OptionalDType dtype) {
  return hammingWithAlpha(length, isPeriodic, 0.54, dtype);
}

static Tensor blackman(SymInt length, bool isPeriodic, OptionalDType dtype) {
  return makeWindow(length, isPeriodic, dtype, [](const Tensor &places) {
    return 0.42 - 0.5 * cosineOfTurns(places) + 0.08 * cosineOfTurns(2 * places);
  });
}

static Tensor bartlett(SymInt length, bool isPeriodic, OptionalDType dtype) {
  return makeWindow(length, isPeriodic, dtype,
                    [](const Tensor &places) { return 1 - abs(2 * places - 1); });
}

template <auto Window>
static Tensor periodic(SymInt length, OptionalDType dtype) {
  return Window(length, true, dtype);
}

/// The number of elements on and below a diagonal.
static SymInt countLower(SymInt rows, SymInt columns, SymInt diagonal) {
  // The diagonal crosses the rows from `first` up to `end`.
  SymInt first = min(max(-diagonal, 0), rows), end = min(max(columns - diagonal, first), rows);
  SymInt partial = end - first;
  return partial * (first + diagonal) + floorDiv(partial * (partial + 1), 2) +
         (rows - end) * columns;
}

/// The rows and the columns of the elements of a triangle, in row-major order.
template <bool IsLower>
static Tensor listTriangle(SymInt rows, SymInt columns, SymInt offset, OptionalDType given) {
  DType dtype = given.value_or(DType::I64);
  require(rows >= 0 && columns >= 0, "the sizes {} include a negative one", Shape{rows, columns});
  SymInt diagonal = min(max(offset, -rows), columns) - !IsLower;
  SymInt lower = countLower(rows, columns, diagonal);
  SymInt count = max(IsLower ? lower : rows * columns - lower, 0);
  requireValidSizes({2, count});
  if (count == 0)
    return full({2, 0}, 0, dtype);
  // Rows beyond these hold no element.
  SymInt top = IsLower ? min(max(-diagonal, 0), rows) : 0;
  SymInt height = IsLower ? rows - top : min(max(columns - diagonal, 0), rows);
  Tensor borders = clamp(iota(height) + (top + diagonal + 1), 0, columns);
  Tensor ends = scan(Combiner::Sum, IsLower ? borders : columns - borders, 0);
  Tensor endCounts =
      scatter(Combiner::Sum, full({count + 1}, 0, DType::I64), Tensor::fromInteger(1), {ends});
  Tensor row = scan(Combiner::Sum, slice(endCounts, 0, 0, count), 0);
  Tensor column =
      iota(count) + gather((IsLower ? Operand(borders) : Operand(columns)) - ends, {row});
  return concatenate({unsqueeze(row + top, 0), unsqueeze(column, 0)}, 0).to(dtype);
}

template <>
void ops::registerFamily<"Sequence">(OpRegistry &ops) {
  ops.add("aten::hann_window(int window_length, *, ScalarType? dtype=None, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None) -> Tensor",
          periodic<hann>);
  ops.add("aten::hann_window.periodic(int window_length, bool periodic, *, ScalarType? dtype=None, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          hann);
  ops.add("aten::hamming_window(int window_length, *, ScalarType? dtype=None, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None) -> Tensor",
          periodic<hamming>);
  ops.add("aten::hamming_window.periodic(int window_length, bool periodic, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          hamming);
  ops.add("aten::blackman_window(int window_length, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          periodic<blackman>);
  ops.add("aten::blackman_window.periodic(int window_length, bool periodic, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          blackman);
  ops.add("aten::bartlett_window(int window_length, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          periodic<bartlett>);
  ops.add("aten::bartlett_window.periodic(int window_length, bool periodic, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          bartlett);
  ops.add("aten::hamming_window.periodic_alpha(int window_length, bool periodic, float alpha, *, "
          "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? "
          "pin_memory=None) -> Tensor",
          hammingWithAlpha);
  ops.add("aten::hamming_window.periodic_alpha_beta(int window_length, bool periodic, float alpha, "
          "float beta, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? "
          "pin_memory=None) -> Tensor",
          raisedCosine);

  ops.add("aten::tril_indices(int row, int col, int offset=0, *, ScalarType? dtype=4, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          listTriangle<true>);
  ops.add("aten::triu_indices(int row, int col, int offset=0, *, ScalarType? dtype=4, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          listTriangle<false>);
}

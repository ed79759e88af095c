/// Winograd's F(2, 3). Along one axis, four inputs d and three weights g give two results y by way
/// of four products m:
///
///     m0 = (d0 - d2) g0                  y0 = m0 + m1 + m2
///     m1 = (d1 + d2) (g0 + g1 + g2) / 2  y1 = m1 - m2 + m3
///     m2 = (d2 - d1) (g0 - g1 + g2) / 2
///     m3 = (d3 - d1) g2
///
/// The last one or two spatial axes are transformed so, and a patch is the two or four results that
/// come of one set of products. The taps of any other axis count as further channels. Larger
/// patches would save more, but lose digits.
///
/// The differences turn an infinity into NaN, overflow near one, and leave the rounding of a huge
/// input in results that give it no weight. So a block of patches whose pixels or weights hold
/// anything extreme is convolved directly.
#pragma once

#include "ConvolutionProblem.h"

namespace rushlight::codegen {

/// The sizes of transformed weights are [groups, panels, products, depth, columns of a panel]. A
/// panel that has an extreme weight starts with a NaN.
struct WinogradLayout {
  /// How many axes are transformed.
  int64_t axes;
  int64_t width;

  static constexpr size_t rank = 5;
  static constexpr int64_t axisTaps = 3, axisProducts = 4, axisResults = 2;
  int64_t countTaps() const { return axes == 1 ? axisTaps : axisTaps * axisTaps; }
  int64_t countProducts() const { return axes == 1 ? axisProducts : axisProducts * axisProducts; }
  int64_t countResults() const { return axes == 1 ? axisResults : axisResults * axisResults; }

  /// `matrices` is [groups, depth * taps, filters], where the taps are those of the transformed
  /// axes, and the depth is the other taps times the channels.
  core::PackOp pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices) const;
  /// The layout that a kernel of the form `pack` makes, if it is one of these.
  static std::optional<WinogradLayout> of(core::KernelOp kernel);
};

/// The patches along a transformed axis. Each has two windows that lie a dilation apart.
inline SymInt countPatches(SymInt windows, SymInt dilation) {
  return ceilDiv(windows, 2 * dilation) * dilation;
}

/// Applies `step`, which maps the values along one axis, to each axis of a row-major square or line
/// whose sides have `length` values.
Values transformAxes(const Values &values, size_t length,
                     llvm::function_ref<Values(const Values &)> step);

/// The greater of `greatest` and the magnitudes of `values`, as the bits of a vector of f32, in
/// which a NaN is greater than any number. `greatest` may be null.
mlir::Value addMagnitudes(CodeBuilder &builder, mlir::Value greatest, const Values &values);
/// Whether any lane of such a vector is extreme, as an i1.
mlir::Value isExtreme(CodeBuilder &builder, mlir::Value greatest);

Workload emitWinogradWeights(KernelEmitter &emitter, const WinogradLayout &layout);
Workload emitWinograd(KernelEmitter &emitter, const ConvolutionProblem &problem);

} // namespace rushlight::codegen

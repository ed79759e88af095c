/// The way of the depthwise templates through an image. A strip is a few neighbouring windows of
/// one row, for one vector of filters. Each pixel under it is loaded once, and meets in registers
/// all the taps that fall on it. Taps on the padding are skipped, so there is no padded copy.
#pragma once

#include "ConvolutionProblem.h"

namespace rushlight::codegen {

/// Windows along the last spatial axis.
struct Strip {
  SymInt first;
  int64_t width;
};

/// One vector of the output's channels.
struct FilterVector {
  SymInt number;
  Lanes lanes;

  SymInt getFirst() const { return number * lanes.width; }
};

/// The row of the image under one row of taps.
struct ImageRow {
  /// Its indices in the batch and along the outer spatial axes.
  Shape indices;
  /// The number of the row of taps, in row-major order.
  SymInt tapRow;
};

class Strips {
public:
  /// `dtype` is that of the sums.
  Strips(KernelEmitter &emitter, const ConvolutionProblem &problem, DType dtype);

  const int64_t lanes;
  /// The widths of the strips that cover a row, widest first. Each is used as long as it fits.
  const llvm::SmallVector<int64_t> widths;

  Values makeZeros(int64_t count) const;

  /// Visits up to `count` vectors of filters, from vector `first` on.
  void forEachVector(SymInt first, int64_t count,
                     llvm::function_ref<void(const FilterVector &)> visit) const;

  /// Visits `count` of the widest strips, from number `first` on. If `endsRow`, the narrower ones
  /// that follow are visited too.
  Values forEachStrip(SymInt first, SymInt count, SymBool endsRow, Values values,
                      llvm::function_ref<Values(const Strip &, const Values &)> visit) const;

  /// Visits the rows of the image under a row of windows, whose indices are `windows`.
  Values forEachImageRow(const Shape &windows, const Values &values,
                         llvm::function_ref<Values(const ImageRow &, const Values &)> visit) const;

  /// Gives the other factor of a product, and takes the number of the sum that it is added to.
  struct Products {
    llvm::function_ref<mlir::Value(int64_t window, int64_t tap)> getFactor;
    llvm::function_ref<int64_t(int64_t window, int64_t tap)> getSum;
  };
  /// Adds to `sums` a product for each window and tap of a strip, with `channel` of each group.
  Values addProducts(const ImageRow &row, const Strip &strip, const FilterVector &filters,
                     int64_t channel, Values sums, const Products &products) const;

  /// Loads a vector of an operand, in the dtype of the sums.
  mlir::Value read(const ConvolutionTensor &operand, Point point) const;

private:
  mlir::Value readPixel(const Shape &pixel, const FilterVector &filters, int64_t channel) const;

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  DType dtype;
};

} // namespace rushlight::codegen

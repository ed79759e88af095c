/// The way of the direct templates through an image. A strip is a few neighbouring windows of
/// one row, for one vector of sums each. Each pixel under it is loaded once, and meets in registers
/// all the taps that fall on it. Taps on the padding are skipped, so there is no padded copy.
#pragma once

#include "Direct.h"

namespace rushlight::codegen {

/// Windows along the last spatial axis.
struct Strip {
  SymInt first;
  int64_t width;
};

/// One vector of the filters, or of the channels if those are in the lanes.
struct LaneVector {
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
  const LaneUse use;
  /// How many vectors the lanes' axis has.
  const int64_t allVectors;
  /// The widths of the strips that cover a row, widest first. Each is used as long as it fits.
  const llvm::SmallVector<int64_t> widths;

  Values makeZeros(int64_t count) const;

  /// Visits up to `count` vectors, from vector `first` on.
  void forEachVector(SymInt first, int64_t count,
                     llvm::function_ref<void(const LaneVector &)> visit) const;

  /// Visits `count` of the widest strips, from number `first` on. If `endsRow`, the narrower ones
  /// that follow are visited too.
  Values forEachStrip(SymInt first, SymInt count, SymBool endsRow, Values values,
                      llvm::function_ref<Values(const Strip &, const Values &)> visit) const;

  /// Visits the rows of the image under a row of windows, whose indices are `windows`.
  Values forEachImageRow(const Shape &windows, const Values &values,
                         llvm::function_ref<Values(const ImageRow &, const Values &)> visit) const;

  /// Visits the channels of a group one by one, unless they are in the lanes.
  Values forEachChannel(Values values,
                        llvm::function_ref<Values(SymInt, const Values &)> visit) const;

  /// What a pixel is multiplied by, and the number of the sum that takes the product.
  struct Product {
    mlir::Value factor;
    int64_t sum;
  };
  using Products = llvm::SmallVector<Product, 1>;
  /// Adds to `sums` the products of each window and tap of a strip, with `channel` of each group.
  Values addProducts(const ImageRow &row, const Strip &strip, const LaneVector &vector,
                     SymInt channel, Values sums,
                     llvm::function_ref<Products(int64_t window, int64_t tap)> getProducts) const;

  /// Emits a template's items, which `emit` counts, as the kernel's one schedule.
  Workload emitSchedule(int64_t blockVectors, llvm::function_ref<SymInt()> emit) const;

  /// Loads a vector of an operand, in the dtype of the sums.
  mlir::Value read(const ConvolutionTensor &operand, Point point) const;

private:
  mlir::Value readPixel(const Shape &pixel, const LaneVector &vector, SymInt channel) const;

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  DType dtype;
};

} // namespace rushlight::codegen

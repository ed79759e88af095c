/// A kernel's body seen as a matrix, whatever the axes of its own tensor.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

/// An index that stands for several variables in row-major order, as a pixel does for its image,
/// its row and its column. The variable of an extent of 1 may be the constant 0.
struct MatrixAxis {
  Shape variables, extents;
  /// Whether an aligned vector that starts inside may be read whole, as in a panel.
  bool isPadded = false;

  /// The axes one after another, without the variables that have one value.
  static MatrixAxis join(llvm::ArrayRef<MatrixAxis> axes);

  SymInt getSize() const { return product(extents); }
  /// The variable that neighbouring indices differ in.
  SymInt getFastest() const { return variables.back(); }

  /// Gives `point` the coordinates of `first`, and masks what lies past the end. A `width` above 1
  /// makes it a vector. That must divide `first`, and the last extent if there are several.
  void locate(CudaEmitter &emitter, Point &point, SymInt first, int64_t width = 1) const;
  /// The index of a point that has been located.
  SymInt getIndex(CudaEmitter &emitter, const Point &point) const;
};

struct BodyMatrix {
  mlir::Block *body;
  MatrixAxis rows, columns;
  /// The body's variables that are not those of the axes, in terms of those and of a batch's.
  std::unordered_map<SymInt, SymInt> coordinates = {};
  /// In the same terms. Elsewhere the matrix holds zeros, as in the padding of an image.
  SymBool isInside = true;

  BodyMatrix transpose() const { return {body, columns, rows, coordinates, isInside}; }

  /// The point of an element, or of a vector along the columns. `batch` has the coordinates of all
  /// other variables. Whatever lies outside the matrix is masked.
  Point locate(CudaEmitter &emitter, Point batch, SymInt row, SymInt column,
               int64_t width = 1) const;
  /// The same for a point that has the coordinates of both axes already.
  Point complete(CudaEmitter &emitter, Point point) const;

  /// The position of a load or a store, in terms of the axes' variables.
  SymInt getPosition(mlir::Operation *access) const;
  /// The widest power of two, up to `most`, in whose vectors along `axis` the accesses are as
  /// contiguous as they get. It divides the axis, unless that is padded.
  int64_t findVectorWidth(CudaEmitter &emitter, const MatrixAxis &axis, int64_t most) const;
  /// Whether threads touch less memory if they take neighbouring rows than neighbouring columns.
  bool isReadDownColumns() const;
};

/// What an operand's body yields, without the casts that only widen it.
struct NarrowOperand {
  mlir::Value element;
  /// The body gives zero in place of the element unless this bool equals `keepsIf`. It may be null.
  mlir::Value condition = {};
  bool keepsIf = true;

  static NarrowOperand of(CudaEmitter &emitter, mlir::Block &body);
  DType getType() const { return core::getDType(element); }
};

/// Whether a value of a body may change along `variable`.
bool dependsOn(const BodyMatrix &matrix, mlir::Value value, SymInt variable);

/// Emits the loads of a body at all these points. Those that read the same memory share a load.
void fetchLoads(CudaEmitter &emitter, mlir::Block &body, llvm::MutableArrayRef<Point> points);
/// What the body yields, as `dtype`, which must hold it exactly. Masked lanes are zeros.
mlir::Value computeOperand(CudaEmitter &emitter, mlir::Block &body, Point &point, DType dtype);

} // namespace rushlight::codegen::ptx

/// What becomes of a matmul's sums: the epilogue, at once or in a step of its own.
#pragma once

#include "MatmulProblem.h"

namespace rushlight::codegen::ptx {

/// Adds a step with a thread for each vector of the result, which runs the epilogue there.
/// `prepare` gives the point its product, from `index` in the row-major batch of stored results.
void addEpilogueStep(CudaEmitter &emitter, const MatmulProblem &problem, Grid grid,
                     llvm::function_ref<void(Point &, SymInt index)> prepare);
void setProduct(const MatmulProblem &problem, Point &point, mlir::Value sums);

/// Where several blocks share the depth of a result, each leaves its sums in the workspace, and a
/// last step adds those in a fixed order.
class ResultWriter {
public:
  /// `parts` is that of whichever schedule runs.
  ResultWriter(CudaEmitter &emitter, const MatmulProblem &problem, SymInt parts);

  /// Takes the sums of `part` of `parts` at points of the result.
  void write(llvm::MutableArrayRef<Point> points, mlir::ValueRange sums, SymInt part,
             SymInt parts) const;
  /// It runs only if there are several parts.
  void addLastStep(SymBool yieldsToCublas = false) const;

private:
  CudaEmitter &emitter;
  const MatmulProblem &problem;
  SymInt allParts, results, offset;
};

/// A part's share of some steps. The last parts may have none.
struct Share {
  SymInt first, count;

  static Share of(CudaEmitter &emitter, SymInt steps, SymInt part, SymInt parts);
};

/// The coordinates of this block in a row-major grid of `counts`.
Shape locateBlock(CudaEmitter &emitter, llvm::ArrayRef<SymInt> counts);

} // namespace rushlight::codegen::ptx

#pragma once

#include "Common/SweepPlan.h"
#include "Cpu/KernelEmitter.h"

namespace rushlight::codegen {

/// Runs a body over a row: the axes that one work item loops over.
///
/// Values that are the same along the row are computed between sweeps. Costly values that several
/// sweeps need are kept in scratch memory; the others are computed again.
class Sweeps {
public:
  struct Axis {
    SymInt variable, first, count;
  };

  /// Lets a template take part in each step of a sweep.
  struct Hooks {
    /// Gives the body's product.
    std::function<mlir::Value(Point &)> getProduct;
    /// Takes what the body yields.
    std::function<void(mlir::Value, Point &)> takeYield;
    /// Asks for the memory that later steps of the first sweep will need.
    std::function<void(const Point &)> prefetch;
  };

  /// `extents` bound the counts that `emit` is given. With `width` above 1, the last variable is
  /// vectorised; otherwise the outer point may be a vector of up to `outerWidth`.
  Sweeps(KernelEmitter &emitter, mlir::Block &body, llvm::ArrayRef<SymInt> variables,
         llvm::ArrayRef<SymInt> extents, int64_t width, int64_t outerWidth = 1, Hooks hooks = {});

  void emit(Point outer, llvm::ArrayRef<Axis> axes);

private:
  struct Sweep : SweepPlan::Sweep {
    /// The values that it needs and that do not change along the row.
    llvm::SetVector<mlir::Value> invariants;
    /// The values that it reads from scratch memory, and those that it writes there for later
    /// sweeps.
    llvm::SetVector<mlir::Value> restored;
    llvm::SmallVector<mlir::Value> saved;
  };

  void findNeeds(mlir::Value value, size_t sweep, llvm::DenseSet<mlir::Value> &visited);
  bool isWorthKeeping(mlir::Operation *op) const;
  bool isLongSum(core::AccumulateOp op) const;
  Values emitIdentities(const Sweep &sweep, int64_t lanes);
  void emitSweep(const Sweep &sweep, Point &outer, llvm::ArrayRef<Axis> axes);
  Values cascade(const Sweep &sweep, SymInt count, const Values &accumulators,
                 llvm::function_ref<Values(SymInt, const Values &)> body);
  mlir::Value narrow(core::AccumulateOp op, mlir::Value wide);
  /// `row` counts the points of the axes before `axes`. With `isFirst`, nothing has been
  /// accumulated yet.
  Values emitLoops(const Sweep &sweep, const Point &point, llvm::ArrayRef<Axis> axes, SymInt row,
                   Values accumulators, bool isFirst);
  /// `place` is that of the point among all of the sweep, whose rows are padded to whole steps.
  Values emitStep(const Sweep &sweep, Point point, SymInt place, Values accumulators);

  KernelEmitter &emitter;
  SweepPlan plan;
  int64_t width, outerWidth;
  /// Of the steps that end a row, and of the accumulators outside its main loop.
  int64_t tailWidth;
  Hooks hooks;
  /// The most steps that a sweep takes.
  SymInt steps = 1;
  std::vector<Sweep> sweeps;
  llvm::DenseMap<mlir::Value, size_t> firstSweep;
  llvm::DenseMap<mlir::Value, mlir::Value> keptRows;
};

} // namespace rushlight::codegen

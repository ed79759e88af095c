#pragma once

#include "Common/SweepPlan.h"
#include "Team.h"

namespace rushlight::codegen::ptx {

/// Runs a body over a row, whose vectors the members of a team take in turn.
///
/// If a member has at most `unroll` vectors, they stay in its registers from one sweep to the next.
/// Otherwise each sweep reads them again. Scans and scatters need a team of one, and a width of 1.
class RowSweeps {
public:
  /// Lets a template take part in each step of a sweep.
  struct Hooks {
    /// Gives the body's product.
    std::function<mlir::Value(Point &)> getProduct;
    /// Takes what the body yields.
    std::function<void(mlir::Value, Point &)> takeYield;
  };

  /// With a `width` of 1, the outer point may be a vector.
  RowSweeps(CudaEmitter &emitter, mlir::Block &body, Axes axes, Team &team, int64_t width,
            int64_t unroll, Hooks hooks = {});

  /// A team without a row still takes part in shuffles and barriers.
  void emit(const Point &row, SymBool hasRow);

private:
  /// One vector of a member.
  struct Place {
    Point point;
    SymBool isUsed;
  };

  /// What a sweep computes before its steps, and first in each step.
  struct Needs {
    llvm::SetVector<mlir::Value> invariants, loads;
  };

  Needs findNeeds(const SweepPlan::Sweep &sweep) const;
  DType getTotalType(core::AccumulateOp op) const;
  std::vector<Place> locate(const Point &row, SymBool hasRow, SymInt firstStep);
  void emitSweep(const SweepPlan::Sweep &sweep, Point &row, SymBool hasRow);
  mlir::Value emitTerm(core::AccumulateOp op, Place &place);
  Values emitSteps(const SweepPlan::Sweep &sweep, const Needs &needs,
                   llvm::MutableArrayRef<Place> places, Values totals);

  CudaEmitter &emitter;
  Axes axes;
  SweepPlan plan;
  Team &team;
  int64_t width, unroll;
  Hooks hooks;
  /// How many vectors a member has, at most.
  SymInt steps;
  /// Those that stay in registers.
  std::vector<Place> held;
};

} // namespace rushlight::codegen::ptx

#pragma once

#include "Coalescing.h"

namespace rushlight::codegen::ptx {

/// The threads of a block, as teams that each work on one row.
struct TeamShape {
  int64_t countThreads() const { return std::max(size * stride, usualThreads); }
  int64_t countTeams() const { return countThreads() / size; }
  /// Of one team. It is 0 if a warp has several.
  int64_t countWarps() const { return size * stride / warpSize; }

  /// Powers of two. Members lie `stride` threads apart, which is at most a warp, and those between
  /// them have the neighbouring rows.
  int64_t size = 1, stride = 1;
};

/// The team of the current thread.
class Team {
public:
  Team(CudaEmitter &emitter, TeamShape shape);

  struct Partial {
    Combiner combiner;
    DType dtype;
    mlir::Value value;
  };
  /// Gives each member the combination of all members' values, in a fixed order. The whole block
  /// must take part, and must pass a barrier before it runs the same call again.
  void combine(llvm::MutableArrayRef<Partial> partials);

  /// Each member's combination of the values of those before it, and that of all. The stride must
  /// be 1. The whole block must take part.
  std::pair<mlir::Value, mlir::Value> scan(const Partial &partial);

  TeamShape shape;
  /// Of this team in the grid, and of this thread in the team.
  SymInt number, rank;

private:
  mlir::Value combineWarps(const Partial &partial, mlir::Value shared, int64_t element);

  CudaEmitter &emitter;
  /// Which of the teams in a warp this is, and the first of its warps.
  SymInt column, firstWarp;
};

} // namespace rushlight::codegen::ptx

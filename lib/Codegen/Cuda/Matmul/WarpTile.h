/// A warp's part of a tiled matmul, whose sums stay in its registers.
#pragma once

#include "MatmulSchedule.h"

namespace rushlight::codegen::ptx {

class WarpTile {
public:
  /// For tensor cores or for multiply-adds, as the schedule says.
  static std::unique_ptr<WarpTile> create(CudaEmitter &emitter, const TileSchedule &schedule);
  virtual ~WarpTile() = default;

  /// How the tiles of an operand must be swizzled.
  virtual int64_t getPieceBytes(const TileSchedule::Operand &operand) const = 0;
  /// The row and the column, within the block's tile, of each of this thread's sums.
  virtual std::vector<std::pair<SymInt, SymInt>> locateSums() const = 0;
  /// Adds the product of two tiles to the sums.
  virtual Values multiply(const SharedTile &left, const SharedTile &right, Values sums) const = 0;

protected:
  WarpTile(CudaEmitter &emitter, const TileSchedule &schedule);

  CudaEmitter &emitter;
  const TileSchedule &schedule;
  SymInt firstRow, firstColumn;
};

} // namespace rushlight::codegen::ptx

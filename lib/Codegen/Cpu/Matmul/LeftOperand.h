#pragma once

#include "Cpu/Prefetch.h"
#include "MicroKernel.h"
#include "RowLayout.h"

namespace rushlight::codegen {

/// How a matmul gets at its left operand: where it lies, or through a copy of a block.
class LeftOperand {
public:
  /// Tiles can follow any `RowLayout`, and take a copy a few rows at a time. Other readers cannot.
  LeftOperand(KernelEmitter &emitter, int64_t lanes, int64_t tileRows, bool isReadByTiles);

  const std::optional<RowLayout> &getInPlaceLayout() const { return inPlace; }
  /// Blocks must start on a multiple of this.
  int64_t getRowUnit() const { return copiedRows; }
  void reserveCopy(int64_t blockRows, int64_t blockDepth);

  /// For a reader of the whole block, it is ready. For tiles, `prepareTile` fills it.
  Matrix getBlock(const Point &point, const Span &rows, const Span &depth);
  /// For the tile from `row` on, as the first panel goes down the block. Copying this late lets the
  /// tiles before it fetch the rows, if there is a `wanted` list.
  void prepareTile(SymBool isFirstPanel, const Point &point, const Span &rows, SymInt row,
                   const Span &depth, PrefetchList *wanted);
  /// Tells a tile how to find its rows in place, where a stride cannot.
  void describeWindows(MicroKernel::Tile &tile, const Point &point, const Span &rows);

private:
  KernelEmitter &emitter;
  mlir::Block &body;
  int64_t lanes, tileRows;
  bool isReadByTiles;
  std::optional<RowLayout> inPlace;
  /// How many rows are copied at a time: whole vectors, if they are read down the columns.
  int64_t copiedRows;
  Matrix copy;
};

} // namespace rushlight::codegen

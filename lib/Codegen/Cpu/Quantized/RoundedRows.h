#pragma once

#include "ByteSchedule.h"
#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// The rows of one tile within one strip of the depth, rounded to int8. Their blocks are numbered
/// as the tile reads them, [block of the strip, row]. First come the bytes of all, then their
/// scales, and then the sums of their runs.
///
/// A block with a NaN or an infinity has NaN for its scale.
class RoundedTile {
public:
  RoundedTile(KernelEmitter &emitter, const ByteFormat &format, const ByteSchedule &schedule,
              mlir::Value address);

  int64_t getByteCount() const { return getSumsPlace(format.countRuns()) * 4; }
  SymInt getNumber(SymInt block, SymInt row) const { return block * rows + row; }

  /// These four give their value in all lanes.
  mlir::Value loadQuad(SymInt number, SymInt quad) const;
  mlir::Value loadScale(SymInt number) const;
  /// What the bias of the codes adds to the products of a run.
  mlir::Value loadBiasSum(SymInt number, int64_t run) const;
  /// The sum of the rounded elements of a run, which meets the weight's offset.
  mlir::Value loadSum(SymInt number, int64_t run) const;

  void storeBytes(SymInt number, int64_t first, mlir::Value bytes) const;
  /// These two take a block in each lane, from `number` on.
  void storeScales(SymInt number, mlir::Value scales) const;
  void storeSums(SymInt number, int64_t run, mlir::Value sums) const;

  const int64_t rows;
  /// How many blocks it has room for: whole vectors of them.
  const int64_t capacity;

private:
  /// In words from the start.
  int64_t getScalesPlace() const { return capacity * format.blockDepth / CodeLayout::quadDepth; }
  int64_t getBiasSumsPlace(int64_t run) const { return getScalesPlace() + (1 + run) * capacity; }
  int64_t getSumsPlace(int64_t run) const;
  mlir::Value load(DType dtype, SymInt place) const;

  KernelEmitter &emitter;
  const ByteFormat &format;
  mlir::Value address;
  Lanes whole;
};

/// A block of rows of a matmul's left operand in scratch memory, as a `RoundedTile` for each
/// [strip, tile]. The last row is repeated to fill the last tile.
class RoundedRows {
public:
  RoundedRows(KernelEmitter &emitter, const ByteFormat &format, const ByteSchedule &schedule);

  /// Rounds what the kernel's left body yields for these rows.
  void fill(const Point &point, const Span &rows) const;
  RoundedTile getTile(SymInt strip, SymInt tile) const;

private:
  // The steps of `fill`. A block's greatest magnitude and its sums are first left spread over the
  // lanes of a vector. Combining the lanes of many such vectors at once is several times as fast.
  void readBlock(const Point &row, SymInt first, int64_t depth, SymInt number) const;
  void chooseScales(const RoundedTile &tile, SymInt number) const;
  void roundBlock(const RoundedTile &tile, SymInt number) const;
  void addUpRuns(const RoundedTile &tile, SymInt number) const;

  mlir::Value loadVector(const Matrix &matrix, SymInt row, int64_t column) const;
  void storeVector(mlir::Value vector, const Matrix &matrix, SymInt row, int64_t column) const;
  /// Lane i of the result combines the lanes of a run's spread vector for block `number` + i.
  mlir::Value combineSpread(Combiner combiner, SymInt number, int64_t run) const;

  KernelEmitter &emitter;
  const ByteFormat &format;
  const ByteSchedule &schedule;
  Lanes whole;
  Matrix tiles;
  /// These have a row for each block of the tile that is being rounded.
  Matrix elements, spread, inverses;
};

} // namespace rushlight::codegen

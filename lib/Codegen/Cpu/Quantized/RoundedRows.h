#pragma once

#include "ByteSchedule.h"
#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// Rows of a matmul's left operand in scratch memory, rounded to int8. Each block has a record, and
/// those lie as [strip, row, block of the strip], which is the order in which the tiles read them.
///
/// A block with a NaN or an infinity has NaN for its scale.
class RoundedRows {
public:
  /// One block of one row.
  class Record {
  public:
    Record(KernelEmitter &emitter, const ByteFormat &format, mlir::Value address)
        : emitter(emitter), format(format), address(address) {}

    /// The bytes, their scale, and two sums for each run.
    static int64_t getByteCount(const ByteFormat &format);

    void write(const Values &vectors) const;

    /// These four give their value in all lanes.
    mlir::Value loadQuad(SymInt number) const;
    mlir::Value loadScale() const;
    /// What the bias of the codes adds to the products of a run.
    mlir::Value loadBiasSum(int64_t run) const;
    /// The sum of the rounded elements of a run, which meets the weight's offset.
    mlir::Value loadSum(int64_t run) const;

  private:
    /// In words from the start.
    int64_t getScalePlace() const { return format.blockDepth / CodeLayout::quadDepth; }
    int64_t getSumsPlace(int64_t run) const { return getScalePlace() + 1 + 2 * run; }
    mlir::Value load(DType dtype, SymInt place) const;
    void writeSums(int64_t run, const Values &codes, mlir::Value scale) const;

    KernelEmitter &emitter;
    const ByteFormat &format;
    mlir::Value address;
  };

  RoundedRows(KernelEmitter &emitter, const ByteFormat &format, const ByteSchedule &schedule);

  /// Rounds what the kernel's left body yields for these rows.
  void fill(const Point &point, const Span &rows) const;

  /// The records of a strip, as a matrix of bytes.
  Matrix getStrip(SymInt strip) const;
  Record getRecord(const Matrix &strip, SymInt row, SymInt block) const;

private:
  void fillBlock(const Point &point, SymInt row, SymInt block, int64_t depth) const;

  KernelEmitter &emitter;
  const ByteFormat &format;
  const ByteSchedule &schedule;
  Matrix records;
};

} // namespace rushlight::codegen

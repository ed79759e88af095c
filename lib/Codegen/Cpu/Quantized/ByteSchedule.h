/// Every choice of how a matmul runs that rounds its left operand to int8, and multiplies that by
/// the codes of its right one.
#pragma once

#include "ByteDot.h"
#include "Common/Rewrite/CodeLayout.h"

namespace rushlight::codegen {

/// How the depth is cut. It does not depend on the rows, so neither do the bits of a row's result.
struct ByteFormat {
  CodeLayout layout;
  ByteDot dot;
  /// The neighbours in a row of the left operand that share a scale: some whole groups.
  int64_t blockDepth;
  /// The products that are summed as integers: a block, or half of one if the weight's scales
  /// change that often.
  int64_t runDepth;
  /// The blocks of the whole depth. Zeros fill the last.
  int64_t blocks;
  bool hasScales, hasOffsets;

  /// None if bytes are no gain on this target, or the weight's blocks do not suit them.
  static std::optional<ByteFormat> choose(const Target &target, const CodeLayout &layout,
                                          core::DequantizeOp weight, int64_t depth);

  int64_t countRuns() const { return blockDepth / runDepth; }
  /// The most rows of a tile whose integer sums fit the registers, and the most whose totals do
  /// too.
  int64_t countRowsWithSums(const Target &target) const;
  int64_t countRowsWithTotals(const Target &target) const { return countRowsWithSums(target) / 2; }
  /// What each code is more than the byte that is multiplied.
  int64_t getBias() const { return layout.least + dot.getBias(); }
  /// Whether the sum of each run of a rounded row is used.
  bool needsSums() const { return hasOffsets || getBias() != 0; }
};

struct ByteSchedule {
  /// A launch takes the first of its kernel's schedules whose condition holds.
  SymBool condition;
  /// The matmul's rows, with what the condition tells about them.
  SymInt rows;
  int64_t tileRows;
  /// The most rows that are rounded at a time, and that then meet panel after panel.
  int64_t blockRows;
  /// Whether a *strip* of a panel is unpacked to bytes in the first-level cache, once for all
  /// tiles. Otherwise the rows are one tile, which unpacks the codes in registers.
  bool unpacksStrips;
  /// The depth is cut into strips of so many blocks.
  int64_t stripBlocks;

  int64_t countTiles() const { return blockRows / tileRows; }
  SymInt countStrips(const ByteFormat &format) const { return ceilDiv(format.blocks, stripBlocks); }
};

/// The columns of a panel of codes.
int64_t chooseBytePanelWidth(const Target &target, SymInt columns);

std::vector<ByteSchedule> chooseByteSchedules(const ByteFormat &format, SymInt rows,
                                              const Target &target);

/// One line, as docs/debugging.md describes it.
std::string toString(const ByteFormat &format, const ByteSchedule &schedule);

} // namespace rushlight::codegen

#include "ByteSchedule.h"

#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Support/Format.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

std::optional<ByteFormat> ByteFormat::choose(const Target &target, const CodeLayout &layout,
                                             core::DequantizeOp weight, int64_t depth) {
  // Longer blocks save little more time, and an outlier would blur more of its neighbours.
  constexpr int64_t maxBlockDepth = 128, group = CodeLayout::groupDepth;
  std::optional<ByteDot> dot = ByteDot::choose(target, layout.countCodeBits());
  // Greater codes could overflow the integer sums of a block.
  if (!dot || !llvm::isInt<16>(layout.least))
    return std::nullopt;
  int64_t paddedDepth = llvm::alignTo(depth, group), size = weight.getFormat().size;
  int64_t runDepth = std::gcd(size == depth || !weight.getScales() ? paddedDepth : size,
                              std::min(maxBlockDepth, dot->getMaxDepth()));
  if (runDepth < group / 2)
    return std::nullopt;
  int64_t blockDepth = std::max(runDepth, group);
  return ByteFormat{.layout = layout,
                    .dot = *dot,
                    .blockDepth = blockDepth,
                    .runDepth = runDepth,
                    .blocks = paddedDepth / blockDepth,
                    .hasScales = bool(weight.getScales()),
                    .hasOffsets = bool(weight.getOffsets())};
}

int64_t ByteFormat::countRowsWithSums(const Target &target) const {
  // Each vector of the panel takes a register, as does the quad of a row.
  constexpr int64_t maxTileRows = 12;
  int64_t vectors = layout.width / countLanes(target, DType::I32);
  int64_t registers = target.vectorRegisters - vectors - 1 - dot.countSpareRegisters();
  return std::clamp<int64_t>(registers / vectors, 1, maxTileRows);
}

int64_t codegen::chooseBytePanelWidth(const Target &target, SymInt columns) {
  // A narrow panel leaves registers for a batch of rows in one tile, and divides evenly among
  // threads.
  constexpr int64_t maxWidth = 32;
  return std::min(choosePanelWidth(target, DType::F32, columns), maxWidth);
}

/// The size that cuts `extent` into the fewest even parts of at most `most`.
static int64_t cutEvenly(int64_t extent, int64_t most) {
  return llvm::divideCeilSigned(extent, llvm::divideCeilSigned(extent, most));
}

/// The most rows of a tile whose totals are in memory, with registers to spare for unpacking.
static int64_t countUnpackingRows(const ByteFormat &format, const Target &target) {
  return std::min(format.countRowsWithSums(target), target.vectorRegisters / 4);
}

static int64_t chooseStripTileRows(const ByteFormat &format, SymInt rows, const Target &target) {
  // A tile is faster with its totals in registers, if enough sums are left to hide their latency.
  constexpr int64_t minSums = 12;
  int64_t most = format.countRowsWithTotals(target);
  if (most * format.layout.width < minSums * countLanes(target, DType::I32))
    most = countUnpackingRows(format, target);
  return rows.isConstant() ? cutEvenly(std::max<int64_t>(*rows.getConstant(), 1), most) : most;
}

std::vector<ByteSchedule> codegen::chooseByteSchedules(const ByteFormat &format, SymInt rows,
                                                       const Target &target) {
  // A strip must stay in the first-level cache while the rows and their sums pass through. So must
  // the floats of a tile while they are rounded.
  constexpr int64_t stripBytes = 20 << 10, maxStripDepth = 1024;
  int64_t stripBlocks = cutEvenly(
      format.blocks, std::min(stripBytes / format.layout.width, maxStripDepth) / format.blockDepth);

  std::vector<ByteSchedule> schedules;
  auto addCase = [&](SymBool condition, SymInt own, int64_t tileRows, int64_t blockRows) {
    if (!condition.isFalse() && (schedules.empty() || !schedules.back().condition.isTrue()))
      schedules.push_back({condition, own, tileRows, blockRows / tileRows * tileRows,
                           /*unpacksStrips=*/blockRows > tileRows, stripBlocks});
  };
  addCase(eq(rows, 1), 1, 1, 1);
  // A tile always does the work of all its rows.
  int64_t fitting = countUnpackingRows(format, target);
  for (int64_t height : {std::min<int64_t>(fitting, 4), fitting}) {
    height = std::min(height, rows.getRange().max);
    if (height > (schedules.empty() ? 1 : schedules.back().tileRows))
      addCase(rows <= height, min(rows, height), height, height);
  }
  // Each block unpacks all strips again, which fewer rows would not repay. But threads that share
  // a block each round all its rows.
  constexpr int64_t stripBlockRows = 144;
  addCase(true, rows, chooseStripTileRows(format, rows, target), stripBlockRows);
  return schedules;
}

std::string codegen::toString(const ByteFormat &byteFormat, const ByteSchedule &schedule) {
  std::string condition;
  if (!schedule.condition.isTrue())
    condition = format("if rows {} {}: ", schedule.tileRows == 1 ? "==" : "<=", schedule.tileRows);
  return format("{}byte-products tile={}x{} block={}x{} bits={} rounding={} dot={} unpack={}",
                condition, schedule.tileRows, byteFormat.layout.width, schedule.blockRows,
                schedule.stripBlocks * byteFormat.blockDepth, byteFormat.layout.bits,
                byteFormat.blockDepth, byteFormat.dot.getName().str(),
                schedule.unpacksStrips ? "strips" : "registers");
}

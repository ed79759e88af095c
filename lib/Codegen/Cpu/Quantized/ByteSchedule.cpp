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
  constexpr int64_t maxTileRows = 8;
  int64_t vectors = layout.width / countLanes(target, DType::I32);
  int64_t registers = target.vectorRegisters - vectors - 1 - dot.countSpareRegisters();
  return std::clamp<int64_t>(registers / vectors, 1, maxTileRows);
}

std::vector<ByteSchedule> codegen::chooseByteSchedules(const ByteFormat &format, SymInt rows,
                                                       SymInt panels, const Target &target) {
  // A strip must stay in the first-level cache while the rows and their sums pass through.
  constexpr int64_t stripBytes = 16 << 10;
  // Each block unpacks all strips again. But threads that share a block each round all its rows,
  // which few panels do not repay.
  constexpr int64_t manyPanels = 32;
  int64_t blockRows = (panels >= manyPanels).isTrue() ? 264 : 96;
  // A tile is faster with its totals in registers, if enough sums are left to hide their latency.
  constexpr int64_t minSums = 12;
  int64_t mostRows = format.countRowsWithSums(target),
          tileRows = format.countRowsWithTotals(target);
  if (tileRows * format.layout.width < minSums * countLanes(target, DType::I32))
    tileRows = mostRows;
  // Unpacking holds a second register for each vector, and a mask.
  int64_t fewRows = std::clamp<int64_t>(mostRows - 1, 1, 4);
  int64_t stripBlocks =
      std::clamp<int64_t>(stripBytes / format.layout.width / format.blockDepth, 1, format.blocks);

  std::vector<ByteSchedule> schedules;
  auto addCase = [&](const ByteSchedule &schedule) {
    if (!schedule.condition.isFalse() &&
        (schedules.empty() || !schedules.back().condition.isTrue()))
      schedules.push_back(schedule);
  };
  addCase({eq(rows, 1), 1, 1, 1, /*unpacksStrips=*/false, format.blocks});
  fewRows = std::min(fewRows, rows.getRange().max);
  if (fewRows > 1)
    addCase({rows <= fewRows, min(rows, fewRows), fewRows, fewRows, /*unpacksStrips=*/false,
             format.blocks});
  addCase(
      {true, rows, tileRows, blockRows / tileRows * tileRows, /*unpacksStrips=*/true, stripBlocks});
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

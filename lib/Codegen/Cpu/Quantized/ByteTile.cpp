#include "ByteTile.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/Outline.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using enum DType;
using mlir::Value;

namespace {
/// The body of a tile's function. Sums and totals are listed row by row, with a vector for each of
/// the panel's.
class TileFunction {
public:
  TileFunction(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile)
      : emitter(emitter), format(format), tile(tile), lanes(countLanes(emitter.target, F32)),
        vectors(format.layout.width / lanes) {}

  void emit() {
    Values totals;
    if (tile.left.rows <= format.countRowsWithTotals(emitter.target))
      for (int64_t number = 0; number < tile.left.rows * vectors; ++number)
        totals.push_back(loadTotal(number));
    totals = emitter.loop(tile.blocks.count, totals, [&](SymInt block, Values carried) {
      for (int64_t run = 0; run < format.countRuns(); ++run)
        addToTotals(block, run, sumRun(block, run), carried);
      return carried;
    });
    for (auto [number, total] : llvm::enumerate(totals))
      storeTotal(number, total);
  }

private:
  Values sumRun(SymInt block, int64_t run) {
    constexpr int64_t groupDepth = CodeLayout::groupDepth, quadDepth = CodeLayout::quadDepth;
    int64_t quads = std::min(format.runDepth, groupDepth) / quadDepth;
    Values start;
    for (int64_t row = 0; row < tile.left.rows; ++row)
      start.append(vectors, format.dot.start(emitter, tile.left.loadBiasSum(
                                                          tile.left.getNumber(block, row), run)));
    auto addGroup = [&](SymInt group, Values sums) {
      SymInt inPanel = (tile.blocks.first + block) * (format.blockDepth / groupDepth) + group;
      for (int64_t quad = run * quads; quad < (run + 1) * quads; ++quad) {
        Values codes = tile.panel.loadQuads(inPanel, quad);
        for (int64_t row = 0; row < tile.left.rows; ++row) {
          Value own = tile.left.loadQuad(tile.left.getNumber(block, row),
                                         group * (groupDepth / quadDepth) + quad);
          for (auto [other, sum] : llvm::zip(codes, llvm::drop_begin(sums, row * vectors)))
            sum = format.dot.multiply(emitter, other, own, sum);
        }
      }
      return sums;
    };
    return emitter.loop(ceilDiv(format.runDepth, groupDepth), start, addGroup);
  }

  /// `totals` is empty if they are in memory.
  void addToTotals(SymInt block, int64_t run, const Values &sums, Values &totals) {
    auto [scales, offsets] =
        tile.panel.loadParameters((tile.blocks.first + block) * format.countRuns() + run);
    for (int64_t row = 0; row < tile.left.rows; ++row) {
      SymInt own = tile.left.getNumber(block, row);
      Value rowScale = tile.left.loadScale(own), biasSum = tile.left.loadBiasSum(own, run);
      Value rowSum = format.hasOffsets ? tile.left.loadSum(own, run) : nullptr;
      for (int64_t vector = 0; vector < vectors; ++vector) {
        size_t number = row * vectors + vector;
        Value sum = emitCast(emitter, format.dot.finish(emitter, sums[number], biasSum), I32, F32);
        if (format.hasScales)
          sum = emitMap(emitter, MapKind::Mul, F32, {sum, scales[vector]});
        Value total = totals.empty() ? loadTotal(number) : totals[number];
        total = emitMultiplyAdd(emitter, F32, sum, rowScale, total);
        if (format.hasOffsets)
          total = emitMultiplyAdd(emitter, F32, rowSum, offsets[vector], total);
        if (totals.empty())
          storeTotal(number, total);
        else
          totals[number] = total;
      }
    }
  }

  Value getTotalAddress(int64_t number) {
    return getSubmatrix(emitter, tile.totals, number / vectors, number % vectors * lanes).pointer;
  }

  /// Unless these two are volatile, LLVM carries totals that do not fit from block to block.
  Value loadTotal(int64_t number) {
    return emitter.make<mlir::LLVM::LoadOp>(mlir::VectorType::get(lanes, emitter.getF32Type()),
                                            getTotalAddress(number), sizeof(float),
                                            /*isVolatile=*/true);
  }

  void storeTotal(int64_t number, Value total) {
    mlir::LLVM::StoreOp::create(emitter, total, getTotalAddress(number), sizeof(float),
                                /*isVolatile=*/true);
  }

  KernelEmitter &emitter;
  const ByteFormat &format;
  const ByteTile &tile;
  int64_t lanes, vectors;
};
} // namespace

void codegen::emitByteTile(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile) {
  emitOutlined(emitter, "tile", [&] { TileFunction(emitter, format, tile).emit(); });
}

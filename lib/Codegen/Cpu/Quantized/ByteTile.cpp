#include "ByteTile.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/Outline.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

namespace {
/// The products of one block. Its sums are held row by row, with a vector for each of the panel's.
class BlockEmitter {
public:
  BlockEmitter(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile, SymInt block)
      : emitter(emitter), format(format), tile(tile), block(block),
        whole{countLanes(emitter.target, DType::F32)}, vectors(format.layout.width / whole.width) {
    for (SymInt row : tile.rows)
      records.push_back(tile.left.getRecord(tile.strip, row, block));
  }

  void emitRun(int64_t run) {
    constexpr int64_t groupDepth = CodeLayout::groupDepth;
    int64_t quads = std::min(format.runDepth, groupDepth) / CodeLayout::quadDepth;
    Values sums;
    for (const RoundedRows::Record &record : records)
      sums.append(vectors, format.dot.start(emitter, record.loadBiasSum(run)));
    sums = emitter.loop(ceilDiv(format.runDepth, groupDepth), sums, [&](SymInt group, Values own) {
      if (run == 0)
        tile.panel.beginGroup(getPanelGroup(group));
      for (int64_t quad = run * quads; quad < (run + 1) * quads; ++quad)
        addQuad(group, quad, own);
      return own;
    });
    addToTotals(run, sums);
  }

private:
  SymInt getPanelGroup(SymInt group) const {
    return block * (format.blockDepth / CodeLayout::groupDepth) + group;
  }

  void addQuad(SymInt group, int64_t quad, Values &sums) {
    Values codes = tile.panel.loadQuads(getPanelGroup(group), quad);
    for (auto [row, record] : llvm::enumerate(records)) {
      Value own = record.loadQuad(group * (CodeLayout::groupDepth / CodeLayout::quadDepth) + quad);
      for (auto [other, sum] : llvm::zip(codes, llvm::drop_begin(sums, row * vectors)))
        sum = format.dot.multiply(emitter, other, own, sum);
    }
  }

  void addToTotals(int64_t run, const Values &sums) {
    using enum DType;
    auto [scales, offsets] = tile.panel.loadParameters(block * format.countRuns() + run);
    for (auto [row, record] : llvm::enumerate(records)) {
      Value rowScale = record.loadScale(), rowSum = record.loadSum(run);
      Value biasSum = record.loadBiasSum(run);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Value sum = format.dot.finish(emitter, sums[row * vectors + vector], biasSum);
        sum = emitCast(emitter, sum, I32, F32);
        if (format.hasScales)
          sum = emitMap(emitter, MapKind::Mul, F32, {sum, scales[vector]});
        Value address = getSubmatrix(emitter, tile.totals, row, vector * whole.width).pointer;
        // Unless they are volatile, LLVM carries the totals from block to block, and spills.
        Value total = emitter.make<mlir::LLVM::LoadOp>(sum.getType(), address, sizeof(float),
                                                       /*isVolatile=*/true);
        total = emitMultiplyAdd(emitter, F32, sum, rowScale, total);
        if (format.hasOffsets)
          total = emitMultiplyAdd(emitter, F32, rowSum, offsets[vector], total);
        mlir::LLVM::StoreOp::create(emitter, total, address, sizeof(float), /*isVolatile=*/true);
      }
    }
  }

  KernelEmitter &emitter;
  const ByteFormat &format;
  const ByteTile &tile;
  SymInt block;
  Lanes whole;
  int64_t vectors;
  std::vector<RoundedRows::Record> records;
};
} // namespace

void codegen::emitByteTile(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile) {
  emitOutlined(emitter, "tile", [&] {
    emitter.loop(tile.blocks, [&](SymInt block) {
      BlockEmitter products(emitter, format, tile, block);
      for (int64_t run = 0; run < format.countRuns(); ++run)
        products.emitRun(run);
    });
  });
}

#include "Epilogue.h"

#include "FmaTile.h"
#include "MatmulProblem.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

/// The cost of an epilogue that adds a bias and a residual, and clamps.
static constexpr int64_t maxBriefCycles = 24;

void codegen::emitEpilogueInMemory(KernelEmitter &emitter, const Point &point, const Span &rows,
                                   const Span &columns, const Matrix &sums) {
  mlir::Block &body = emitter.getBody(EpilogueBody);
  int64_t lanes = countLanes(emitter.target, sums.dtype),
          panelWidth = *sums.rowStride.getConstant();
  // A loop over the few vectors of a row would cost as much as a brief body.
  bool isBrief = KernelEmitter::estimateCycles(body) <= maxBriefCycles &&
                 floorMod(emitter.kernel.getParallel().back(), panelWidth) == 0;
  int64_t vectors = isBrief ? 2 : emitter.countInterleaved(body, panelWidth);
  int64_t most = std::gcd(panelWidth, lanes * vectors);
  int64_t width = emitter.chooseWidth(body, columns.variable, most, lanes);
  emitter.loop(rows.count, [&](SymInt row) {
    emitProductRow(emitter, body, point.with(rows.variable, rows.first + row), columns,
                   getSubmatrix(emitter, sums, row), width);
  });
}

void codegen::emitEpilogueInRegisters(KernelEmitter &emitter, Point vector, mlir::Value sums) {
  mlir::Block &body = emitter.getBody(EpilogueBody);
  for (core::ProductOp product : body.getOps<core::ProductOp>())
    vector.values[product] = sums;
  emitter.run(body, vector);
}

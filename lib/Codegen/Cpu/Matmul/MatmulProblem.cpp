#include "MatmulProblem.h"

#include "BlockProducts.h"
#include "DotProducts.h"
#include "FmaTile.h"
#include "NarrowOperands.h"

using namespace rushlight;
using namespace rushlight::codegen;

static bool isOneStore(KernelEmitter &emitter, SymInt column, int64_t lanes) {
  mlir::Block &body = emitter.getBody(EpilogueBody);
  return llvm::hasSingleElement(body.getOps<core::StoreOp>()) &&
         llvm::all_of(body, [&](mlir::Operation &op) {
           auto store = mlir::dyn_cast<core::StoreOp>(op);
           if (!store)
             return mlir::isa<core::ProductOp>(op);
           return store.getCombiner() == Combiner::Replace && store.getIndices().empty() &&
                  emitter.getStride(store.getPosition(), column, lanes) == SymInt(1);
         });
}

static bool isPlain(KernelEmitter &emitter, SymInt column, int64_t lanes) {
  mlir::Block &body = emitter.getBody(EpilogueBody);
  return body.getOps<core::GuardOp>().empty() && !column.isConstant() &&
         emitter.countScatteredAccesses(body, column, lanes) == 0;
}

MatmulProblem codegen::describeMatmul(KernelEmitter &emitter) {
  core::KernelOp kernel = emitter.kernel;
  Shape variables = kernel.getParallelVariables(), extents = kernel.getParallel();
  SymInt row = variables.end()[-2], column = variables.back(), step = kernel.getInnerVariables()[0];
  SymInt columns = extents.back(), depth = kernel.getInner()[0];
  DType sumType = emitter.getYieldedType(LeftBody);
  int64_t lanes = countLanes(emitter.target, sumType);

  auto describe = [&](MatmulBody number, SymInt down, SymInt across, SymInt width) {
    mlir::Block &body = emitter.getBody(number);
    mlir::Value element = findNarrowOperand(body);
    return OperandLayout{.dtype = core::getTensorType(element).getDType(),
                         .rows = findRowLayout(element, down, across, width),
                         .isTransposed = isReadDownColumns(emitter, body, down, across, lanes)};
  };
  MatmulProblem problem{.batches = product(Shape(extents.begin(), extents.end() - 2)),
                        .rows = extents.end()[-2],
                        .columns = columns,
                        .depth = depth,
                        .left = describe(LeftBody, row, step, depth),
                        .right = describe(RightBody, step, column, columns),
                        .leftColumns = findRowLayout(emitter.getBody(LeftBody).back().getOperand(0),
                                                     step, row, extents.end()[-2]),
                        .sumType = sumType,
                        .packing = PanelLayout::of(kernel),
                        .epilogueCycles =
                            KernelEmitter::estimateCycles(emitter.getBody(EpilogueBody)),
                        .isEpilogueOneStore = isOneStore(emitter, column, lanes),
                        .isEpiloguePlain = isPlain(emitter, column, lanes)};
  mlir::Block &right = emitter.getBody(RightBody);
  problem.fixesOrderOfSums = !problem.rows.isConstant() &&
                             (problem.isPacked() || !right.getOps<core::DequantizeOp>().empty());
  if (problem.isPacked())
    return problem;

  problem.isRightContiguous = emitter.countScatteredAccesses(right, column, lanes) == 0;
  problem.suitsDotProducts = suitsDotProducts(emitter, right, step, column, lanes);
  // Dot products read a live weight where it lies, and sum it in lanes.
  problem.fixesOrderOfSums &= !problem.suitsDotProducts;
  problem.suitsBlockProducts =
      BlockProducts::find(emitter, right, {step, 0, depth}, column,
                          choosePanelWidth(emitter.target, sumType, columns), lanes)
          .has_value();
  return problem;
}

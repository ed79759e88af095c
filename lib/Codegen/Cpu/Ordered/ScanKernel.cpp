/// The template for scans along rows. It scans each vector by itself, in steps that double their
/// reach, and then combines it with the total of those before.
#include "Common/Arithmetic.h"
#include "Ordered.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// No product of so many f32 leaves the range of f64, so their order makes no 0 or infinity.
static constexpr int64_t maxFactors = 4;

static Value scanLanes(CodeBuilder &builder, Combiner combiner, DType dtype, Value vector,
                       int64_t width) {
  // LLVM would shift in a positive zero with `vexpand`, which on Zen waits for its destination.
  Value identity = combiner == Combiner::Sum ? builder.constant(builder.getElementType(dtype), -0.0)
                                             : emitIdentity(builder, combiner, dtype);
  identity = builder.splat(identity, width);
  for (int64_t reach = 1; reach < width; reach *= 2) {
    Value earlier = builder.make<mlir::vector::ShuffleOp>(
        identity, vector, llvm::to_vector(llvm::seq(width - reach, 2 * width - reach)));
    vector = emitCombine(builder, combiner, dtype, earlier, vector);
  }
  return vector;
}

std::optional<Workload> codegen::emitScanKernel(KernelEmitter &emitter) {
  mlir::Block &body = emitter.getBody(0);
  auto accumulations = body.getOps<AccumulateOp>();
  if (accumulations.empty() || !(*accumulations.begin()).getRunning() ||
      emitter.kernel.getInner().size() != 1)
    return std::nullopt;
  AccumulateOp scan = *accumulations.begin();
  Combiner combiner = scan.getCombiner();
  DType dtype = scan.getType().getDType();
  bool isFloatProduct = combiner == Combiner::Product && isFloat(dtype);
  DType wide = dtype == DType::F32 && combiner < Combiner::Min ? DType::F64 : dtype;
  int64_t lanes = emitter.target.vectorBytes / 4;
  int64_t width =
      std::min(emitter.target.vectorBytes / getByteSize(wide), isFloatProduct ? maxFactors : lanes);

  Shape variables = emitter.kernel.getParallelVariables(), rows = emitter.kernel.getParallel();
  SymInt variable = emitter.kernel.getInnerVariables()[0], length = emitter.kernel.getInner()[0];
  bool hasRowsInLanes = !rows.empty() && !variables.back().isConstant() &&
                        emitter.countScatteredAccesses(body, variables.back(), lanes) == 0;
  if (hasRowsInLanes || (length < width).isTrue() || (isFloatProduct && dtype == DType::F64))
    return std::nullopt;

  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    Point row = emitter.locate(emitter.begin + offset, variables, rows);
    Value identity = emitter.splat(emitIdentity(emitter, combiner, wide), width);
    emitter.vectorLoop(
        length, width, {identity}, [&](SymInt first, Lanes some, const Values &total) -> Values {
          Point point = row.along(variable, first, some);
          Value terms = emitCast(emitter, emitter.compute(scan.getValue(), point), dtype, wide);
          Value own = scanLanes(emitter, combiner, wide, emitter.splat(terms, width), width);
          point.values[scan] =
              emitCast(emitter, emitCombine(emitter, combiner, wide, total[0], own), wide, dtype);
          emitter.run(body, point);
          // The next vector waits only for this one step.
          Value last = emitter.make<mlir::vector::ShuffleOp>(
              own, own, llvm::SmallVector<int64_t>(width, width - 1));
          return {emitCombine(emitter, combiner, wide, total[0], last)};
        });
  });
  return Workload{product(rows),
                  product(rows) * ceilDiv(length, width) * KernelEmitter::estimateCycles(body)};
}

#include "MicroKernel.h"

#include "Arithmetic.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t cacheLineBytes = 64;
/// More rows than this would need more address registers than x86 has.
static constexpr int64_t maxTileRows = 8;

static int64_t getLanes(const Target &target, DType dtype) {
  return target.vectorBytes / std::max<int64_t>(getByteSize(getComputeType(dtype)), 4);
}

int64_t codegen::choosePanelWidth(const Target &target, DType dtype, SymInt columns) {
  // Each vector of a panel takes a register for itself and one for each row; one holds a broadcast.
  constexpr int64_t rows = 6;
  int64_t lanes = getLanes(target, dtype), most = (target.vectorRegisters - 1) / (rows + 1);
  int64_t needed = llvm::divideCeil(std::max<int64_t>(columns.getRange().max, 1), lanes);
  if (!columns.isConstant())
    return std::min(needed, most) * lanes;
  return llvm::divideCeil(needed, llvm::divideCeil(needed, most)) * lanes;
}

MicroKernel::MicroKernel(KernelEmitter &emitter, DType panelType, int64_t panelWidth, SymInt rows)
    : emitter(emitter), panelType(panelType), panelWidth(panelWidth),
      lanes(getLanes(emitter.target, panelType)) {
  int64_t vectors = panelWidth / lanes;
  tileRows = std::min((emitter.target.vectorRegisters - 1) / vectors - 1, maxTileRows);
  if (std::optional<int64_t> known = rows.getConstant()) {
    int64_t count = std::max<int64_t>(*known, 1);
    tileRows = llvm::divideCeil(count, llvm::divideCeil(count, tileRows));
    if (count % tileRows != 0)
      variants.push_back(count % tileRows);
  } else {
    for (int64_t variant = 1; variant < tileRows; variant *= 2)
      variants.push_back(variant);
  }
  variants.push_back(tileRows);
}

void MicroKernel::multiply(SymInt rows, SymInt depth, const Matrix &left, Value panel,
                           const Matrix &result, SymBool accumulates, const Prefetch &prefetch) {
  auto integer = [&](SymInt value) { return emitter.evaluate(value); };
  Values operands = {integer(depth),
                     left.pointer,
                     integer(left.rowStride),
                     panel,
                     result.pointer,
                     integer(result.rowStride),
                     integer(accumulates.asInt()),
                     prefetch.address ? prefetch.address : panel,
                     integer(prefetch.bytesPerStep)};
  int64_t smaller = 0;
  for (int64_t variant : variants) {
    SymBool isNeeded = smaller == 0 ? SymBool(true) : rows > smaller;
    emitter.when(isNeeded && (variant == tileRows ? SymBool(true) : rows <= variant),
                 [&] { mlir::func::CallOp::create(emitter, getFunction(variant), operands); });
    smaller = variant;
  }
}

mlir::func::FuncOp MicroKernel::getFunction(int64_t rows) {
  if (functions.contains(rows))
    return functions[rows];
  CodeBuilder b(emitter.getLoc(), emitter.getContext());
  b.setInsertionPointToEnd(emitter.module.getBody());
  mlir::Type pointer = b.getPointerType(), integer = b.getI64Type();
  auto function = mlir::func::FuncOp::create(
      b,
      format("{}.tile{}", emitter.kernel.getSymName().str(),
             emitter.module.getBody()->getOperations().size()),
      b.getFunctionType(
          {integer, pointer, integer, pointer, pointer, integer, integer, pointer, integer}, {}));
  function.setPrivate();
  b.setInsertionPointToStart(function.addEntryBlock());
  SymInt depth = b.name(function.getArgument(0)), leftStride = b.name(function.getArgument(2)),
         resultStride = b.name(function.getArgument(5)),
         accumulates = b.name(function.getArgument(6), 1),
         prefetchStep = b.name(function.getArgument(8));
  Value left = function.getArgument(1), panel = function.getArgument(3),
        result = function.getArgument(4), upcoming = function.getArgument(7);

  DType dtype = getComputeType(panelType);
  Lanes whole{lanes};
  int64_t vectors = panelWidth / lanes;
  Values zeros(rows * vectors, b.splat(emitIdentity(b, Combiner::Sum, dtype), lanes));
  Values sums = b.loop(depth, zeros, [&](SymInt step, Values sums) {
    for (int64_t line = 0; line < prefetchLines; ++line)
      b.prefetch(b.getAddress(upcoming, DType::U8, step * prefetchStep + line * cacheLineBytes), 2);
    Values right;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      SymInt position = step * panelWidth + vector * lanes + whole.getLane();
      right.push_back(emitCast(b, b.load(panel, panelType, position, whole), panelType, dtype));
    }
    for (int64_t row = 0; row < rows; ++row) {
      Value factor = b.splat(b.load(left, dtype, row * leftStride + step), lanes);
      for (auto [other, sum] : llvm::zip(right, llvm::drop_begin(sums, row * vectors)))
        sum = isFloat(dtype) ? b.make<mlir::vector::FMAOp>(factor, other, sum)
                             : emitCombine(b, Combiner::Sum, dtype, sum,
                                           emitCombine(b, Combiner::Product, dtype, factor, other));
    }
    return sums;
  });

  auto writeSums = [&](bool addsOld) {
    for (auto [number, sum] : llvm::enumerate(sums)) {
      SymInt position =
          resultStride * (number / vectors) + number % vectors * lanes + whole.getLane();
      Value total = addsOld ? emitCombine(b, Combiner::Sum, dtype,
                                          b.load(result, dtype, position, whole), sum)
                            : sum;
      b.store(total, result, dtype, position, whole);
    }
  };
  b.when(SymBool::fromBit(accumulates), [&] { writeSums(true); }, [&] { writeSums(false); });
  mlir::func::ReturnOp::create(b);
  return functions[rows] = function;
}

#include "BlockProducts.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// Shorter blocks do not repay applying their scales.
static constexpr int64_t minBlockDepth = 8;

/// The number that `value` is, if the kernel's code holds it.
static std::optional<int64_t> findNumber(Value value) {
  if (auto cast = value.getDefiningOp<CastOp>())
    value = cast.getInput();
  auto size = value.getDefiningOp<SizeOp>();
  return size ? size.getValue().getConstant() : std::nullopt;
}

/// One permutation of AVX-512 then does for the mask, the bias and the conversion.
std::optional<BlockProducts::Lookup> BlockProducts::findLookup(mlir::Block &right,
                                                               const Target &target) {
  if (target.vectorBytes != 64 ||
      getTensorType(right.back().getOperand(0)).getDType() != DType::F32)
    return std::nullopt;
  for (MapOp mask : right.getOps<MapOp>()) {
    std::optional<int64_t> bits =
        mask.getKind() == MapKind::And ? findNumber(mask.getOperand(1)) : std::nullopt;
    if (!bits || *bits < 0 || *bits > 15 || mask.getType().getDType() != DType::I32)
      continue;
    Value last = mask;
    auto addsNothingElse = [&](mlir::Operation *step) {
      return mlir::isa<MapOp, CastOp>(step) && llvm::all_of(step->getOperands(), [&](Value each) {
               return each == last || findNumber(each);
             });
    };
    while (last.hasOneUse() && addsNothingElse(*last.user_begin())) {
      last = last.user_begin()->getResult(0);
      if (getTensorType(last).getDType() == DType::F32)
        return Lookup{mask.getOperand(0), last};
    }
  }
  return std::nullopt;
}

Value BlockProducts::computeCode(KernelEmitter &emitter, Point &point, Value table) const {
  if (lookup) {
    Value indices = emitter.splat(emitter.compute(lookup->index, point), lanes);
    point.values[lookup->result] =
        mlir::LLVM::CallIntrinsicOp::create(emitter, table.getType(),
                                            emitter.getStringAttr("llvm.x86.avx512.permvar.sf.512"),
                                            mlir::ValueRange{table, indices})
            .getResult(0);
  }
  return emitter.splat(emitter.compute(code, point), lanes);
}

std::optional<BlockProducts> BlockProducts::find(KernelEmitter &emitter, mlir::Block &right,
                                                 const Span &depth, SymInt columnVariable,
                                                 int64_t width, int64_t lanes) {
  auto quantized = right.getOps<DequantizeOp>();
  if (quantized.empty() || !isFloat(getTensorType(right.back().getOperand(0)).getDType()))
    return std::nullopt;
  DequantizeOp operand = *quantized.begin();

  BlockProducts products;
  products.unrolledSteps = operand.getFormat().bits < 8 ? 8 : 4;
  products.blockDepth = std::gcd(operand.getFormat().size, maxBlockDepth);
  if (products.blockDepth < minBlockDepth)
    return std::nullopt;

  SymInt within = SymInt::symbol("within", 0, products.blockDepth - 1);
  SymInt anyStep = SymInt::symbol("block") * products.blockDepth + within;
  auto isOfBlock = [&](Value operand) { return products.ofBlock.contains(operand); };
  for (mlir::Operation &op : llvm::drop_end(right))
    if (llvm::all_of(op.getOperands(), isOfBlock) &&
        !KernelEmitter::getExpression(&op).substitute(depth.variable, anyStep).dependsOn(within))
      products.ofBlock.insert(op.getResult(0));
  // What is read once for a block may lie anywhere.
  for (LoadOp load : right.getOps<LoadOp>()) {
    SymInt position = load.getPosition();
    SymInt step = position.substitute(depth.variable, 1) - position.substitute(depth.variable, 0);
    std::optional<SymInt> stride =
        columnVariable.isConstant() ? 0 : emitter.getStride(position, columnVariable, lanes);
    bool isInPanel = stride && (*stride == 0 || *stride == 1) && (step <= width).isTrue();
    if (!load.getIndices().empty() || (!isInPanel && !isOfBlock(load)))
      return std::nullopt;
  }
  std::tie(products.right, products.depth, products.width, products.lanes) =
      std::tuple(&right, depth, width, lanes);
  products.lookup = findLookup(right, emitter.target);
  products.scale = operand.getScales();
  products.offset = operand.getOffsets();
  products.code = products.scale ? operand.getCodes() : right.back().getOperand(0);
  // Index arithmetic that did not simplify may hide that a scale is the same for a whole block.
  for (Value parameter : operand.getOperands().drop_front())
    if (!isOfBlock(parameter))
      return std::nullopt;
  return products;
}

void BlockProducts::prefetch(KernelEmitter &emitter, const Point &point, bool wantsBlock) const {
  // Scales pass more slowly than codes.
  int64_t distance = wantsBlock ? 512 : 2048;
  Point first = point;
  for (SymInt &coordinate : llvm::make_second_range(first.coordinates))
    coordinate = coordinate.substitute(point.lanes.getLane(), 0);
  for (LoadOp load : right->getOps<LoadOp>()) {
    SymInt position = load.getPosition();
    // What changes less often than the loop goes round is fetched more than once.
    SymInt advance = position.substitute(depth.variable, wantsBlock ? blockDepth : unrolledSteps) -
                     position.substitute(depth.variable, 0);
    int64_t bytes = getByteSize(load.getType().getDType());
    if (ofBlock.contains(load) != wantsBlock || !position.dependsOn(depth.variable) ||
        !(advance >= 0 && advance <= unrolledSteps * width).isTrue())
      continue;
    for (int64_t line = 0; line < std::max(advance.getRange().max, width) * bytes;
         line += cacheLineBytes)
      emitter.prefetch(emitter.getAddress(emitter.getPointer(load.getPointer()), DType::U8,
                                          emitter.place(position, first) * bytes + distance + line),
                       1);
  }
}

Values BlockProducts::addBlock(KernelEmitter &emitter, const Matrix &left,
                               llvm::ArrayRef<SymInt> readRows, llvm::MutableArrayRef<Point> points,
                               SymInt first, const Values &sums) const {
  DType dtype = left.dtype;
  int64_t rows = readRows.size();
  for (Point &point : points) {
    point = point.with(depth.variable, first);
    for (Value value : ofBlock)
      emitter.compute(value, point);
  }
  prefetch(emitter, points[0], /*wantsBlock=*/true);

  Value table;
  if (lookup) {
    Point entries;
    entries.values[lookup->index] =
        emitCast(emitter, emitter.evaluate(Lanes{lanes}.getLane()), DType::I64, DType::I32);
    table = emitter.compute(lookup->result, entries);
  }

  size_t perRow = points.size() + 1;
  return emitter.loop(blockDepth / unrolledSteps, sums, [&](SymInt iteration, Values carried) {
    prefetch(emitter, points[0].with(depth.variable, first + iteration * unrolledSteps),
             /*wantsBlock=*/false);
    for (int64_t number = 0; number < unrolledSteps; ++number) {
      SymInt step = first + iteration * unrolledSteps + number;
      Values codes;
      for (const Point &point : points) {
        Point at = point.with(depth.variable, step);
        codes.push_back(computeCode(emitter, at, table));
      }
      for (int64_t row = 0; row < rows; ++row) {
        Value factor = emitter.splat(
            emitter.load(left.pointer, dtype, readRows[row] * left.rowStride + step), lanes);
        auto own = llvm::MutableArrayRef(carried).slice(row * perRow, perRow);
        for (auto [other, sum] : llvm::zip(codes, own))
          sum = emitMultiplyAdd(emitter, dtype, factor, other, sum);
        if (offset)
          own.back() = emitCombine(emitter, Combiner::Sum, dtype, own.back(), factor);
      }
    }
    return carried;
  });
}

void BlockProducts::addToResult(KernelEmitter &emitter, llvm::ArrayRef<Point> points,
                                const Values &sums, const Matrix &result) const {
  DType dtype = result.dtype;
  int64_t perRow = std::ssize(points) + 1, rows = std::ssize(sums) / perRow;
  Lanes whole{lanes};
  for (int64_t row = 0; row < rows; ++row)
    for (auto [number, point] : llvm::enumerate(points)) {
      auto read = [&](Value value) { return emitter.splat(point.values.lookup(value), lanes); };
      SymInt position = row * result.rowStride + number * lanes + whole.getLane();
      Value total = emitter.load(result.pointer, dtype, position, whole);
      Value sum = sums[row * perRow + number];
      total = scale ? emitMultiplyAdd(emitter, dtype, sum, read(scale), total)
                    : emitCombine(emitter, Combiner::Sum, dtype, total, sum);
      if (offset)
        total = emitMultiplyAdd(emitter, dtype, sums[(row + 1) * perRow - 1], read(offset), total);
      emitter.store(total, result.pointer, dtype, position, whole);
    }
}

void BlockProducts::emit(KernelEmitter &emitter, const Matrix &left, SymInt rows,
                         const Point &point, const Span &columns, const Matrix &result,
                         int64_t sumDepth) {
  if (sumDepth > 0)
    std::tie(code, scale, offset) = std::tuple(right->back().getOperand(0), nullptr, nullptr);
  // In place of a row that is lacking, the last one is read again.
  int64_t mostRows = rows.getRange().max;
  Shape readRows;
  for (int64_t row = 0; row < mostRows; ++row)
    readRows.push_back(row == 0 ? 0 : emitter.let(min(row, rows - 1)));
  // Tiles store their first sums as they are, and adding those to -0 changes not even a zero.
  Value start = emitter.constant(emitter.getElementType(result.dtype), sumDepth > 0 ? -0.0 : 0.0);
  emitter.vectorLoop(mostRows * result.rowStride, lanes, [&](SymInt first, Lanes some) {
    emitter.store(start, result.pointer, result.dtype, first + some.getLane(), some);
  });
  auto emitPanel = [&](SymInt count) {
    llvm::SmallVector<Point> vectors;
    for (int64_t first = 0; first < width; first += lanes)
      vectors.push_back(
          point.along(columns.variable, columns.first + first,
                      {lanes, emitter.let(min(max(count - first, 0), lanes), lanes)}));
    Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, result.dtype), lanes);
    SymInt blocks = floorDiv(depth.count, blockDepth);
    int64_t blocksPerSum = std::max<int64_t>(sumDepth / blockDepth, 1);
    emitter.loop(ceilDiv(blocks, blocksPerSum), [&](SymInt number) {
      Span own = getBlock(emitter, {}, blocks, number, blocksPerSum);
      Values sums = emitter.loop(own.count, Values(mostRows * (vectors.size() + 1), zero),
                                 [&](SymInt block, const Values &carried) {
                                   return addBlock(emitter, left, readRows, vectors,
                                                   (own.first + block) * blockDepth, carried);
                                 });
      addToResult(emitter, vectors, sums, result);
    });
  };
  emitter.when(
      eq(columns.count, width), [&] { emitPanel(width); }, [&] { emitPanel(columns.count); });
}

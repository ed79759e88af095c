#include "MicroKernel.h"

#include "Common/Arithmetic.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// More rows than this would need more address registers than x86 has.
static constexpr int64_t maxTileRows = 8;
/// The steps of the depth in one turn of the loop.
static constexpr int64_t unrolledSteps = 4;
/// How many listed cache lines one turn asks for.
static constexpr int64_t linesPerTurn = 2;
/// Memory is read faster at a few places at once than at one.
static constexpr int64_t maxStreams = 4;
/// How far ahead a panel is brought from the second-level cache to the first.
static constexpr int64_t panelPrefetchBytes = 2048;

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
  int64_t panels = llvm::divideCeil(needed, most), vectors = llvm::divideCeil(needed, panels);
  // A tile of fewer rows and one more vector costs less than computing many columns of padding.
  bool isWasteful = (panels * vectors - needed) * 16 > needed;
  return (isWasteful && needed % (most + 1) == 0 ? most + 1 : vectors) * lanes;
}

MicroKernel::MicroKernel(KernelEmitter &emitter, DType panelType, int64_t panelWidth, SymInt rows)
    : emitter(emitter), panelType(panelType), panelWidth(panelWidth),
      lanes(getLanes(emitter.target, panelType)), isExact(rows.isConstant()) {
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

void MicroKernel::emitCall(int64_t rows, const Tile &tile, bool isWide) {
  Values operands = {tile.left.pointer, isWide ? tile.widePanel : tile.panel, tile.result.pointer,
                     tile.upcoming ? tile.upcoming : tile.panel,
                     tile.wantedLines ? tile.wantedLines : tile.panel};
  for (SymInt value :
       {tile.depth.count, tile.left.rowStride, tile.result.rowStride, tile.accumulates.asInt(),
        tile.upcomingBytesPerStep, tile.rows, tile.runStride, tile.wantedLineCount})
    operands.push_back(emitter.evaluate(value));
  for (SymInt start : tile.rowStarts)
    operands.push_back(emitter.evaluate(start));
  DType readType = isWide ? getComputeType(panelType) : panelType;
  mlir::func::CallOp::create(emitter, emitFunction(rows, tile, readType), operands);
}

void MicroKernel::multiply(const Tile &tile) {
  auto callAny = [&] {
    int64_t smaller = 0;
    for (int64_t variant : variants) {
      SymBool isNeeded = smaller == 0 ? SymBool(true) : tile.rows > smaller;
      emitter.when(isNeeded && (variant == tileRows ? SymBool(true) : tile.rows <= variant),
                   [&] { emitCall(variant, tile, tile.hasWidePanel.isTrue()); });
      smaller = variant;
    }
  };
  if (tile.upcomingBytesPerStep.isConstant())
    return callAny();
  // The tiles of a tall matmul are whole, and each has little to prefetch.
  Tile usual = tile;
  usual.rows = tileRows;
  usual.upcomingBytesPerStep = min(tile.upcomingBytesPerStep, cacheLineBytes / unrolledSteps);
  emitter.when(
      eq(tile.rows, tileRows) && tile.upcomingBytesPerStep <= cacheLineBytes / unrolledSteps,
      [&] {
        emitter.when(
            tile.hasWidePanel, [&] { emitCall(tileRows, usual, /*isWide=*/true); },
            [&] { emitCall(tileRows, usual, /*isWide=*/false); });
      },
      callAny);
}

/// A function of its own keeps the kernel's other values out of the registers.
mlir::func::FuncOp MicroKernel::emitFunction(int64_t rows, const Tile &tile, DType readType) {
  CodeBuilder b(emitter.getLoc(), emitter.getContext());
  b.setInsertionPointToEnd(emitter.module.getBody());
  llvm::SmallVector<mlir::Type> types(5, b.getPointerType());
  types.append(8 + tile.rowStarts.size(), b.getI64Type());
  auto function =
      mlir::func::FuncOp::create(b,
                                 format("{}.tile{}", emitter.kernel.getSymName().str(),
                                        emitter.module.getBody()->getOperations().size()),
                                 b.getFunctionType(types, {}));
  function.setPrivate();
  b.setInsertionPointToStart(function.addEntryBlock());
  llvm::ArrayRef<mlir::BlockArgument> arguments = function.getArguments();
  Value left, panel, result = arguments[2], upcoming;
  auto receive = [&](size_t number, SymInt given) {
    return given.isConstant() ? given : b.name(arguments[number + 1], given.getRange().max);
  };
  SymInt depth = receive(4, tile.depth.count), leftStride = receive(5, tile.left.rowStride),
         resultStride = receive(6, tile.result.rowStride),
         pace = receive(8, tile.upcomingBytesPerStep);
  SymBool accumulates = SymBool::fromBit(receive(7, tile.accumulates.asInt()));

  DType dtype = getComputeType(readType);
  Lanes whole{lanes};
  int64_t vectors = panelWidth / lanes, stepBytes = panelWidth * getByteSize(readType);
  int64_t panelStride = tile.panelStride ? tile.panelStride : panelWidth;
  // A function that is given fewer rows than it has reads the last one again.
  Shape rowStarts;
  for (int64_t row = 0; row < rows; ++row)
    rowStarts.push_back(
        !tile.rowStarts.empty()
            ? receive(12 + row, tile.rowStarts[row])
            : b.let((isExact || row == 0 ? row : min(receive(9, tile.rows) - 1, row)) *
                    leftStride));
  auto getResultPosition = [&](int64_t number) {
    return resultStride * (number / vectors) + number % vectors * lanes;
  };
  auto fetch = [&](Value pointer, SymInt offset, int64_t bytes, int level) {
    for (int64_t line = 0; line < bytes; line += cacheLineBytes)
      b.prefetch(b.getAddress(pointer, DType::U8, offset + line), level);
  };
  auto addStep = [&](SymInt step, Values sums) {
    Values right;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      SymInt position = step * panelStride + vector * lanes + whole.getLane();
      right.push_back(emitCast(b, b.load(panel, readType, position, whole), readType, dtype));
    }
    for (int64_t row = 0; row < rows; ++row) {
      Value factor = b.splat(b.load(left, dtype, rowStarts[row] + step), lanes);
      for (auto [other, sum] : llvm::zip(right, llvm::drop_begin(sums, row * vectors)))
        sum = emitMultiplyAdd(b, dtype, factor, other, sum);
    }
    return sums;
  };

  b.when(accumulates, [&] {
    for (int64_t row = 0; row < rows; ++row)
      fetch(result, row * resultStride * getByteSize(dtype), panelWidth * getByteSize(dtype), 2);
  });
  Values sums(rows * vectors, b.splat(emitIdentity(b, Combiner::Sum, dtype), lanes));
  SymInt turns = b.let(floorDiv(depth, unrolledSteps)), runStride = receive(10, tile.runStride);
  int64_t turnBytes = pace.getConstant().value_or(1) * unrolledSteps;
  int64_t streams =
      turnBytes % cacheLineBytes == 0 ? std::gcd(turnBytes / cacheLineBytes, maxStreams) : 1;
  SymInt wanted = receive(11, tile.wantedLineCount);
  auto fetchWanted = [&](SymInt first) {
    for (int64_t line = 0; line < linesPerTurn; ++line)
      b.prefetch(b.make<mlir::LLVM::LoadOp>(b.getPointerType(),
                                            b.getAddress(arguments[4], DType::I64, first + line)),
                 2);
  };
  sums = b.loop(tile.runs, sums, [&](SymInt run, Values sums) {
    left = b.getAddress(arguments[0], dtype, run * runStride);
    panel = b.getAddress(arguments[1], readType, run * depth * panelStride);
    upcoming = b.getAddress(arguments[3], DType::U8, run * depth * pace);
    sums = b.loop(turns, sums, [&](SymInt turn, Values carried) {
      SymInt first = turn * unrolledSteps;
      for (int64_t stream = 0; stream < streams; ++stream)
        fetch(upcoming, (stream * turns + turn) * floorDiv(pace * unrolledSteps, streams),
              pace.getRange().max * unrolledSteps / streams, 2);
      SymInt fetched = (run * turns + turn) * linesPerTurn;
      if (wanted != 0)
        b.when(b.make<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::slt, b.evaluate(fetched),
                                           b.evaluate(wanted)),
               [&] { fetchWanted(fetched); });
      for (int64_t step = 0; step < unrolledSteps; ++step) {
        if (panelStride == panelWidth && step * stepBytes % cacheLineBytes == 0)
          fetch(panel, (first + step) * stepBytes + panelPrefetchBytes, stepBytes, 1);
        carried = addStep(first + step, carried);
      }
      return carried;
    });
    if (tile.depth.multiple % unrolledSteps != 0)
      sums = b.loop(depth - turns * unrolledSteps, sums, [&](SymInt step, const Values &carried) {
        return addStep(turns * unrolledSteps + step, carried);
      });
    return sums;
  });

  SymInt allTurns = turns * tile.runs;
  b.loop(ceilDiv(wanted, linesPerTurn) - allTurns,
         [&](SymInt turn) { fetchWanted((allTurns + turn) * linesPerTurn); });

  auto writeSums = [&](bool addsOld) {
    for (auto [number, sum] : llvm::enumerate(sums)) {
      SymInt position = getResultPosition(number) + whole.getLane();
      Value total = addsOld ? emitCombine(b, Combiner::Sum, dtype,
                                          b.load(result, dtype, position, whole), sum)
                            : sum;
      b.store(total, result, dtype, position, whole);
    }
  };
  b.when(accumulates, [&] { writeSums(true); }, [&] { writeSums(false); });
  mlir::func::ReturnOp::create(b);
  return function;
}

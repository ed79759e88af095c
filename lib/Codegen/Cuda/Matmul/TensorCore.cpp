#include "TensorCore.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

/// A fragment's register holds a *square* of 8 rows or columns by 16 bytes of depth.
static constexpr int64_t squareSide = 8, squareCount = 4;

int64_t ptx::getFragmentPieceBytes(DType dtype, Depth direction) {
  // `ldmatrix` transposes only halves. For f32, each of four rows gives eight neighbours.
  return dtype == DType::F32 && direction == Depth::DownColumns ? squareSide * getByteSize(dtype)
                                                                : maxAccessBytes;
}

/// Four squares. A left operand has its second further down, and a right one further in the depth.
static Values loadSquares(CudaEmitter &emitter, const SharedTile &tile, Depth direction,
                          SymInt first, SymInt depth, bool isLeft) {
  int64_t squareDepth = maxAccessBytes / getByteSize(tile.dtype);
  auto getCorner = [&](SymInt square) {
    SymInt inner = floorMod(square, 2), outer = floorDiv(square, 2);
    return std::pair(first + (isLeft ? inner : outer) * squareSide,
                     depth + (isLeft ? outer : inner) * squareDepth);
  };
  SymInt lane = emitter.laneInWarp;
  Values words;
  if (direction == Depth::DownColumns && tile.dtype == DType::F32) {
    for (int64_t square = 0; square < squareCount; ++square) {
      auto [column, row] = getCorner(square);
      words.push_back(tile.load(emitter, row + floorMod(lane, 4), column + floorDiv(lane, 4)));
    }
  } else {
    // Each lane gives the address of one row of one square.
    RUSHLIGHT_ASSERT(direction == Depth::AlongRows || isHalf(tile.dtype));
    auto [side, deep] = getCorner(floorDiv(lane, squareSide));
    SymInt within = floorMod(lane, squareSide);
    bool transposes = direction == Depth::DownColumns;
    words = emitter.callIntrinsic(
        format("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", transposes ? ".trans" : ""),
        llvm::SmallVector<mlir::Type>(squareCount, emitter.getI32Type()),
        transposes ? tile.getAddress(emitter, deep + within, side)
                   : tile.getAddress(emitter, side + within, deep));
  }
  return words;
}

static Values roundToTf32(CudaEmitter &emitter, Values words) {
  for (Value &word : words)
    word =
        emitter.callIntrinsic("llvm.nvvm.f2tf32.rna", emitter.getI32Type(),
                              emitter.make<mlir::LLVM::BitcastOp>(emitter.getF32Type(), word))[0];
  return words;
}

Values ptx::loadLeftFragment(CudaEmitter &emitter, const SharedTile &tile, Depth direction,
                             SymInt first, SymInt depth) {
  Values words = loadSquares(emitter, tile, direction, first, depth, /*isLeft=*/true);
  return tile.dtype == DType::F32 ? roundToTf32(emitter, words) : words;
}

std::array<Values, 2> ptx::loadRightFragments(CudaEmitter &emitter, const SharedTile &tile,
                                              Depth direction, SymInt first, SymInt depth,
                                              bool rounds) {
  Values words = loadSquares(emitter, tile, direction, first, depth, /*isLeft=*/false);
  if (tile.dtype == DType::F32 && rounds)
    words = roundToTf32(emitter, words);
  return {Values{words[0], words[1]}, Values{words[2], words[3]}};
}

std::array<Values, 2> ptx::splitFragment(CudaEmitter &emitter, const Values &words) {
  // Tensor cores ignore the other bits.
  constexpr int64_t tf32Bits = 0xffffe000;
  mlir::Type real = emitter.getF32Type(), integer = emitter.getI32Type();
  auto view = [&](Value value, mlir::Type type) {
    return emitter.make<mlir::LLVM::BitcastOp>(type, value);
  };
  Values high, low;
  for (Value word : words) {
    high.push_back(emitter.map(MapKind::And, DType::I32,
                               {view(word, integer), emitter.integer(integer, tf32Bits)}));
    low.push_back(
        view(emitter.map(MapKind::Sub, DType::F32, {view(word, real), view(high.back(), real)}),
             integer));
  }
  return {high, low};
}

Value ptx::packHalves(CudaEmitter &emitter, DType dtype, Value low, Value high) {
  mlir::Type half = dtype == DType::F16 ? emitter.getF16Type() : emitter.getBF16Type();
  Value pair = emitter.callIntrinsic(format("llvm.nvvm.ff2{}x2.rn", dtype),
                                     mlir::VectorType::get(2, half), {high, low})[0];
  return emitter.make<mlir::LLVM::BitcastOp>(emitter.getI32Type(), pair);
}

static std::string getVariant(DType left, DType right) {
  if (isByte(left)) {
    auto name = [](DType dtype) { return dtype == DType::I8 ? "s8" : "u8"; };
    return left == right ? format("k32.row.col.{}", name(left))
                         : format("k32.row.col.{}.{}", name(left), name(right));
  }
  RUSHLIGHT_ASSERT(left == right);
  // The variants for f16 are named for their sums.
  return left == DType::F32   ? "k8.row.col.tf32"
         : left == DType::F16 ? "k16.row.col.f32.f32"
                              : "k16.row.col.bf16";
}

Values ptx::multiplyFragments(CudaEmitter &emitter, DType leftType, mlir::ValueRange left,
                              DType rightType, mlir::ValueRange right, mlir::ValueRange sums) {
  Values operands(left);
  llvm::append_range(operands, right);
  if (leftType == DType::F16)
    for (Value &word : operands)
      word =
          emitter.make<mlir::LLVM::BitcastOp>(mlir::VectorType::get(2, emitter.getF16Type()), word);
  llvm::append_range(operands, sums);
  return emitter.callIntrinsic("llvm.nvvm.mma.m16n8" + getVariant(leftType, rightType),
                               sums.getTypes(), operands);
}

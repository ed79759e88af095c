/// TOSA computes on i32, and with an extension on i64. It casts only between some pairs of types,
/// and its bytes have a sign.
#include "Common/SourceOps.h"
#include "Constants.h"
#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Support/Format.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using enum MapKind;
using mlir::Operation;
using mlir::Value;

static bool isNarrowInteger(DType dtype) { return isInteger(dtype) && getByteSize(dtype) < 4; }

/// Whether the floats are plainly whole numbers.
static bool isWhole(Value value, int depth = 4) {
  if (std::optional<double> number = findRepeatedNumber(value))
    return *number == std::trunc(*number);
  auto map = skipViews(value).getDefiningOp<MapOp>();
  if (!map || map.getKind() <= RoundEven)
    return map;
  return depth > 0 && llvm::is_contained({Add, Sub, Min, Max}, map.getKind()) &&
         llvm::all_of(map.getInputs(), [&](Value input) { return isWhole(input, depth - 1); });
}

namespace {
class Legalizer {
public:
  explicit Legalizer(Operation *op) : b(op), op(op) {}

  Value legalize() {
    DType dtype = getDType(op->getResult(0));
    if (auto cast = mlir::dyn_cast<CastOp>(op))
      return convert(cast.getInput(), dtype);
    if (auto map = mlir::dyn_cast<MapOp>(op)) {
      DType given = getDType(map.getInputs().back());
      MapKind kind = map.getKind();
      if (kind == Select)
        return isMinifloat(dtype) ? computeIn(DType::F32, 1, 3) : Value();
      bool isBitwise = kind >= Not && kind <= Xor;
      bool compares = kind >= Equal && kind <= LessEqual;
      bool widens = given == DType::Bool ? compares : isNarrowInteger(given) && !isBitwise;
      return widens ? computeIn(DType::I32, 0, op->getNumOperands()) : Value();
    }
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
      bool isNative = reduce.getCombiner() >= Combiner::Min && dtype != DType::U8;
      return isNarrowInteger(dtype) && !isNative ? computeIn(DType::I32, 0, 1) : Value();
    }
    if (mlir::isa<GatherOp, ScatterOp>(op) && dtype == DType::Bool)
      return computeIn(DType::I8, 0, mlir::isa<GatherOp>(op) ? 1 : 2);
    return {};
  }

private:
  /// The op, with operands `first` to `end` in another dtype.
  Value computeIn(DType dtype, size_t first, size_t end) {
    auto operands = llvm::to_vector_of<Value>(op->getOperands());
    for (size_t number = first; number < end; ++number)
      operands[number] = convert(operands[number], dtype);
    TensorType type = getTensorType(op->getResult(0));
    bool compares = mlir::isa<MapOp>(op) && type.getDType() == DType::Bool;
    return convert(b.repeat(op, operands, compares ? type : type.with(dtype)), type.getDType());
  }

  Term convert(Value input, DType to) {
    using enum DType;
    Term x = b.term(input);
    DType from = x.getDType();
    if (from == to || (isByte(from) && isByte(to)))
      return x.to(to);
    if (isMinifloat(from) || isMinifloat(to) || isHalf(from) || isHalf(to))
      return from == F32 || to == F32 ? x.to(to) : convert(convert(x, F32), to);
    if (to == Bool && (from == F32 || from == I64))
      return !equal(x, 0);
    if (from == F32)
      return to == I64 ? truncateToI64(x) : convert(truncateToI32(x), to);
    if (from == U8 && to != Bool)
      return convert(x.to(I8).to(I32) & 255, to);
    if (from == I64 && to == F32) {
      Term lower = x.to(I32), upper = ((x - lower.to(I64)) >> 32).to(I32);
      // The subtraction wraps for the greatest numbers.
      Term high = ((x > 0) & (upper < 0)).select(0x1p31, upper.to(F32));
      return high * 0x1p32 + lower.to(F32);
    }
    return x.to(to);
  }

  Term truncateToI32(const Term &x) {
    return b.term(b.roundToI32(isWhole(x) ? x : x.apply(Trunc)));
  }

  /// In three pieces of 24 bits, each of which is exact in both types.
  Term truncateToI64(const Term &x) {
    Term rest = x, sum = b.term(b.fill(getTensorType(x).with(DType::I64), 0));
    for (int shift : {48, 24, 0}) {
      Term piece = (rest * std::ldexp(1, -shift)).apply(Trunc);
      rest = rest - piece * std::ldexp(1, shift);
      sum = sum + (truncateToI32(piece).to(DType::I64) << shift);
    }
    return (abs(x) < 0x1p63).select(sum, -0x1p63);
  }

  Rewriter b;
  Operation *op;
};
} // namespace

static void requireKnownType(Value value, Operation *op) {
  TensorType type = getTensorType(value);
  DType dtype = type.getDType();
  if (isComplex(dtype))
    refuse(op, "TOSA has no complex numbers, so no argument, result or external weight can be one; "
               "use view_as_real");
  if (isMinifloat(dtype) && dtype != DType::F8E4M3FN && dtype != DType::F8E5M2)
    refuse(op, format("TOSA has no {}", dtype));
  if (type.getElementCount() == 0 && value.getDefiningOp())
    refuse(op, "its result is empty, and TOSA has no empty tensors");
}

void tosa::legalizeTypes(mlir::ModuleOp module) {
  // The last op of a chain is the one that the user would look at.
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    for (Operation &op : llvm::reverse(function.front()))
      for (Value result : op.getResults())
        requireKnownType(result, &op);
    for (Value argument : function.getArguments())
      requireKnownType(argument, argument.use_empty() ? function : *argument.user_begin());
  }
  rewriteOps(module, [](Operation *op) { return Legalizer(op).legalize(); });
}

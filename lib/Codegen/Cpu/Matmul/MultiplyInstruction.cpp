#include "MultiplyInstruction.h"

#include "Common/Arithmetic.h"
#include "FmaTile.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;
using enum MultiplyInstruction::Kind;

static bool hasVnni(const Target &target) {
  return target.has(target.vectorBytes == 64 ? "avx512vnni" : "avxvnni");
}

static bool hasShortDot(const Target &target) {
  return target.has(target.vectorBytes == 64   ? "avx512bw"
                    : target.vectorBytes == 32 ? "avx2"
                                               : "sse2");
}

std::optional<DType> MultiplyInstruction::getLeftByteType(const Target &target) {
  if (hasVnni(target) && !target.hasMatrixUnit)
    return DType::U8;
  if (target.has("dotprod") && !target.has("i8mm"))
    return DType::I8;
  return std::nullopt;
}

MultiplyInstruction MultiplyInstruction::getPlain(const Target &target, DType panel, DType sum) {
  MultiplyInstruction plain;
  plain.types = {.left = sum, .panel = panel, .accumulator = sum};
  plain.lanes = countLanes(target, sum);
  plain.isX86 = target.has("sse2");
  return plain;
}

MultiplyInstruction MultiplyInstruction::choose(const Target &target, DType left, DType right,
                                                DType sum) {
  MultiplyInstruction instruction = getPlain(target, right, sum);
  auto as = [&](Kind kind, DType leftType) {
    instruction.kind = kind;
    instruction.types.left = leftType;
    return instruction;
  };
  if (left == DType::BF16 && right == DType::BF16 &&
      (target.has("avx512bf16") || target.has("bf16")))
    return as(BF16Dot, left);
  if (!isByte(left) || !isByte(right) || sum != DType::I32)
    return instruction;
  if (right == DType::I8 && target.has("i8mm"))
    return as(ByteMatrix, left);
  if (right == DType::I8 && (left == DType::U8 ? hasVnni(target) : target.has("dotprod")))
    return as(ByteDot, left);
  return hasShortDot(target) ? as(ShortDot, DType::I16) : instruction;
}

int64_t MultiplyInstruction::getGroup() const {
  return kind == MultiplyAdd ? 1 : getRows() * 4 / getByteSize(types.left);
}

llvm::StringRef MultiplyInstruction::getName() const {
  // These follow the order of the enum.
  constexpr std::array names = {"fma", "i16-dot", "i8-dot", "i8-matrix", "bf16-dot"};
  return names[size_t(kind)];
}

Value MultiplyInstruction::loadLeft(CodeBuilder &builder, Value pointer,
                                    llvm::ArrayRef<SymInt> positions) const {
  // A group moves as one number.
  DType whole = kind == MultiplyAdd ? types.left : kind == ByteMatrix ? DType::I64 : DType::I32;
  auto loadGroup = [&](SymInt position) {
    return builder.load(builder.getAddress(pointer, types.left, position), whole, 0);
  };
  Value first = builder.splat(loadGroup(positions.front()), lanes / getRows());
  if (kind != ByteMatrix)
    return first;
  return builder.make<mlir::vector::InsertOp>(loadGroup(positions.back()), first, 1);
}

Value MultiplyInstruction::loadPanel(CodeBuilder &builder, Value pointer, SymInt position) const {
  Lanes all{lanes / getRows() * getGroup()};
  Value stored = builder.load(pointer, types.panel, position + all.getLane(), all);
  bool widens = kind == MultiplyAdd || kind == ShortDot;
  return widens ? emitCast(builder, stored, types.panel, types.left) : stored;
}

std::string MultiplyInstruction::getIntrinsic() const {
  switch (kind) {
  case ShortDot:
    return lanes == 16  ? "x86.avx512.pmaddw.d.512"
           : lanes == 8 ? "x86.avx2.pmadd.wd"
                        : "x86.sse2.pmadd.wd";
  case ByteDot:
    return isX86 ? format("x86.avx512.vpdpbusd.{}", lanes * 32) : "aarch64.neon.sdot";
  case ByteMatrix:
    return types.left == DType::U8 ? "aarch64.neon.usmmla" : "aarch64.neon.smmla";
  default:
    return isX86 ? "x86.avx512bf16.dpbf16ps.512" : "aarch64.neon.bfdot";
  }
}

/// LLVM would otherwise regroup the integer sums of several steps, which spills a tile's registers.
static Value keepInRegister(CodeBuilder &builder, Value vector) {
  return mlir::LLVM::InlineAsmOp::create(builder, vector.getType(), vector, /*asm_string=*/"",
                                         /*constraints=*/"=v,0",
                                         /*has_side_effects=*/true, /*is_align_stack=*/false,
                                         mlir::LLVM::tailcallkind::TailCallKind::None,
                                         mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr())
      .getResult(0);
}

Value MultiplyInstruction::multiply(CodeBuilder &builder, Value left, Value right,
                                    Value sums) const {
  if (kind == MultiplyAdd)
    return emitMultiplyAdd(builder, types.accumulator, left, right, sums);
  auto factorType = mlir::VectorType::get(lanes * 4 / getByteSize(types.left),
                                          kind == BF16Dot ? builder.getBF16Type()
                                                          : builder.getElementType(types.left));
  Values operands;
  if (kind != ShortDot)
    operands.push_back(sums);
  for (Value factor : {left, right})
    operands.push_back(builder.make<mlir::LLVM::BitcastOp>(factorType, factor));
  Value result =
      mlir::LLVM::CallIntrinsicOp::create(builder, sums.getType(),
                                          builder.getStringAttr("llvm." + getIntrinsic()), operands)
          .getResult(0);
  if (kind != ShortDot)
    return result;
  return keepInRegister(builder,
                        emitCombine(builder, Combiner::Sum, types.accumulator, sums, result));
}

Value MultiplyInstruction::pickSums(CodeBuilder &builder, llvm::ArrayRef<Value> shared, int64_t row,
                                    int64_t number) const {
  if (kind != ByteMatrix)
    return shared[number];
  // Each vector holds two columns of the first row, and then of the second.
  int64_t first = 2 * row;
  return builder.make<mlir::vector::ShuffleOp>(
      shared[2 * number], shared[2 * number + 1],
      llvm::ArrayRef<int64_t>{first, first + 1, first + 4, first + 5});
}

#include "ByteDot.h"

#include "Common/Rewrite/CodeLayout.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

std::optional<ByteDot> ByteDot::choose(const Target &target, int64_t codeBits) {
  using Instruction = MultiplyInstruction::Kind;
  ByteDot dot;
  bool isArm = target.has("dotprod");
  dot.instruction =
      MultiplyInstruction::choose(target, isArm ? DType::I8 : DType::U8, DType::I8, DType::I32);
  // i8mm wants eight neighbours, so its CPUs take their dotprod too.
  if (isArm)
    dot.instruction.kind = Instruction::ByteDot;
  if (dot.instruction.kind == Instruction::ShortDot && target.has("ssse3"))
    dot.kind = codeBits <= 4 ? Kind::ShortPairs : Kind::Pairs;
  else if (dot.instruction.kind != Instruction::ByteDot)
    return std::nullopt;
  dot.hasSignedCodes = codeBits == 8 && (isArm || dot.kind == Kind::Pairs);
  return dot;
}

llvm::StringRef ByteDot::getName() const {
  // These follow the order of the enum.
  constexpr std::array names = {"quads", "pairs", "short-pairs"};
  return names[size_t(kind)];
}

int64_t ByteDot::countSpareRegisters() const {
  return kind == Kind::Quads ? 0 : kind == Kind::ShortPairs ? 1 : hasSignedCodes ? 5 : 2;
}

int64_t ByteDot::getMaxDepth() const {
  // A lane of 16 bits gets half of a group's products.
  static_assert(CodeLayout::groupDepth / 2 * 15 * 127 <= std::numeric_limits<int16_t>::max());
  return kind == Kind::ShortPairs ? CodeLayout::groupDepth : maxSize;
}

Value ByteDot::prepare(CodeBuilder &builder, Value stored) const {
  if (!hasSignedCodes)
    return stored;
  return builder.make<arith::XOrIOp>(stored, builder.integer(stored.getType(), 0x80808080));
}

static mlir::VectorType getVectorOf(CodeBuilder &builder, DType dtype, int64_t wordLanes) {
  return mlir::VectorType::get(wordLanes * 4 / getByteSize(dtype), builder.getElementType(dtype));
}

Value ByteDot::start(CodeBuilder &builder, Value addend) const {
  return kind == Kind::ShortPairs
             ? builder.integer(getVectorOf(builder, DType::I16, instruction.lanes), 0)
             : addend;
}

Value ByteDot::multiplyPairs(CodeBuilder &builder, Value codes, Value quad) const {
  int64_t lanes = instruction.lanes;
  mlir::VectorType bytes = getVectorOf(builder, DType::I8, lanes);
  codes = builder.make<mlir::LLVM::BitcastOp>(bytes, codes);
  quad = builder.make<mlir::LLVM::BitcastOp>(bytes, quad);
  auto call = [&](mlir::Type type, const char *name, Value lhs, Value rhs) -> Value {
    return mlir::LLVM::CallIntrinsicOp::create(builder, type, builder.getStringAttr(name),
                                               mlir::ValueRange{lhs, rhs})
        .getResult(0);
  };
  // The first factors are unsigned, so the signs of the codes move to the others.
  if (hasSignedCodes) {
    Value zero = builder.integer(bytes, 0);
    quad = lanes == 8
               ? call(bytes, "llvm.x86.avx2.psign.b", quad, codes)
               : builder.select(builder.make<arith::CmpIOp>(arith::CmpIPredicate::slt, codes, zero),
                                builder.make<arith::SubIOp>(zero, quad), quad);
    codes = builder.make<mlir::math::AbsIOp>(codes);
  }
  const char *name = lanes == 16  ? "llvm.x86.avx512.pmaddubs.w.512"
                     : lanes == 8 ? "llvm.x86.avx2.pmadd.ub.sw"
                                  : "llvm.x86.ssse3.pmadd.ub.sw.128";
  return call(getVectorOf(builder, DType::I16, lanes), name, codes, quad);
}

Value ByteDot::addPairs(CodeBuilder &builder, Value pairs, Value sums) const {
  return instruction.multiply(builder, pairs, builder.integer(pairs.getType(), 1), sums);
}

Value ByteDot::multiply(CodeBuilder &builder, Value codes, Value quad, Value sums) const {
  if (kind == Kind::Quads)
    return instruction.multiply(builder, codes, quad, sums);
  Value pairs = multiplyPairs(builder, codes, quad);
  return kind == Kind::ShortPairs ? builder.make<arith::AddIOp>(sums, pairs)
                                  : addPairs(builder, pairs, sums);
}

Value ByteDot::finish(CodeBuilder &builder, Value sums, Value addend) const {
  return kind == Kind::ShortPairs ? addPairs(builder, sums, addend) : sums;
}

#include "HalfConversions.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"

#include <bit>

using namespace rushlight;
using llvm::Value;

/// The mantissa of an f32 is so much longer, and the bias of its exponent so much larger.
static constexpr uint32_t extraBits = 13, extraBias = (127 - 15) << 23;
static constexpr uint32_t halfSign = 0x8000, halfInfinity = 0x7c00, halfNaN = 0x7e00,
                          leastNormalHalf = 0x400, floatInfinity = 0x7f800000;

namespace {
/// Works on the bits of a number, or of a vector of them. No step meets a subnormal f32 that
/// matters, so flushing those to zero changes nothing.
class Expander {
public:
  explicit Expander(llvm::Instruction &conversion)
      : b(&conversion), type(conversion.getType()), shorts(type->getWithNewType(b.getInt16Ty())),
        words(type->getWithNewType(b.getInt32Ty())), floats(type->getWithNewType(b.getFloatTy())) {}

  Value *widen(Value *half) {
    Value *bits = b.CreateZExt(b.CreateBitCast(half, shorts), words);
    Value *magnitude = b.CreateAnd(bits, halfSign - 1);
    Value *shifted = b.CreateShl(magnitude, extraBits);
    Value *subnormal =
        b.CreateFMul(b.CreateSIToFP(magnitude, floats), llvm::ConstantFP::get(floats, 0x1p-24));
    Value *finite = selectIfBelow(magnitude, leastNormalHalf, b.CreateBitCast(subnormal, words),
                                  b.CreateAdd(shifted, word(extraBias)));
    Value *wide =
        selectIfBelow(magnitude, halfInfinity, finite, b.CreateOr(shifted, floatInfinity));
    return b.CreateBitCast(b.CreateOr(wide, b.CreateShl(b.CreateAnd(bits, halfSign), 16)), type);
  }

  /// To the nearest, with ties to even.
  Value *narrow(Value *single) {
    auto bitsOf = std::bit_cast<uint32_t, float>;
    Value *bits = b.CreateBitCast(single, words);
    Value *magnitude = b.CreateAnd(bits, INT32_MAX);
    // The last bit of 0.5 is worth as much as that of a subnormal half, so the addition rounds.
    Value *sum =
        b.CreateFAdd(b.CreateBitCast(magnitude, floats), llvm::ConstantFP::get(floats, 0.5));
    Value *subnormal = b.CreateSub(b.CreateBitCast(sum, words), word(bitsOf(0.5F)));
    Value *isOdd = b.CreateAnd(b.CreateLShr(magnitude, extraBits), 1);
    Value *offset = b.CreateAdd(isOdd, word((1 << (extraBits - 1)) - 1 - extraBias));
    Value *normal = b.CreateLShr(b.CreateAdd(magnitude, offset), extraBits);
    Value *half = selectIfBelow(
        magnitude, bitsOf(0x1p16F), selectIfBelow(magnitude, bitsOf(0x1p-14F), subnormal, normal),
        selectIfBelow(magnitude, floatInfinity + 1, word(halfInfinity), word(halfNaN)));
    Value *sign = b.CreateAnd(b.CreateLShr(bits, 16), halfSign);
    return b.CreateBitCast(b.CreateTrunc(b.CreateOr(half, sign), shorts), type);
  }

private:
  Value *word(uint32_t value) { return llvm::ConstantInt::get(words, value); }

  Value *selectIfBelow(Value *magnitude, uint32_t bound, Value *ifBelow, Value *otherwise) {
    return b.CreateSelect(b.CreateICmpSLT(magnitude, word(bound)), ifBelow, otherwise);
  }

  llvm::IRBuilder<> b;
  llvm::Type *type, *shorts, *words, *floats;
};
} // namespace

void codegen::expandHalfConversions(llvm::Function &function) {
  for (llvm::Instruction &step : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (!llvm::isa<llvm::FPExtInst, llvm::FPTruncInst>(step))
      continue;
    Value *operand = step.getOperand(0);
    llvm::Type *from = operand->getType()->getScalarType(), *to = step.getType()->getScalarType();
    if (from->isHalfTy() && to->isFloatTy())
      step.replaceAllUsesWith(Expander(step).widen(operand));
    else if (from->isFloatTy() && to->isHalfTy())
      step.replaceAllUsesWith(Expander(step).narrow(operand));
    else
      continue;
    step.eraseFromParent();
  }
}

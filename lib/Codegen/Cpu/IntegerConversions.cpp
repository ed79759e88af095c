#include "IntegerConversions.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/PatternMatch.h"

using namespace llvm::PatternMatch;
using namespace rushlight;
using llvm::Value;

/// The vector of f32 that `step` converts to i32 in the way that `emitCast` spells it, or null.
static Value *matchTruncation(llvm::Instruction &step) {
  Value *x = nullptr;
  auto fits = m_SpecificFCmp(llvm::FCmpInst::FCMP_OLT, m_FAbs(m_Value(x)), m_SpecificFP(0x1p31));
  bool matches = step.getType()->isVectorTy() && step.getType()->isIntOrIntVectorTy(32) &&
                 match(&step, m_Select(fits, m_FPToSI(m_Deferred(x)), m_SignMask()));
  return matches && x->getType()->getScalarType()->isFloatTy() ? x : nullptr;
}

static Value *convert(llvm::IRBuilder<> &b, Value *x, unsigned lanes, bool rounds) {
  using namespace llvm::Intrinsic;
  if (lanes < 16)
    return b.CreateIntrinsic(lanes == 8 ? x86_avx_cvtt_ps2dq_256 : x86_sse2_cvttps2dq, x);
  constexpr int asTheThreadDoes = 4, toNearestEven = 8;
  Value *unused = llvm::Constant::getNullValue(x->getType()->getWithNewType(b.getInt32Ty()));
  return b.CreateIntrinsic(
      rounds ? x86_avx512_mask_cvtps2dq_512 : x86_avx512_mask_cvttps2dq_512,
      {x, unused, b.getInt16(UINT16_MAX), b.getInt32(rounds ? toNearestEven : asTheThreadDoes)});
}

void codegen::useNativeTruncation(llvm::Function &function, int64_t vectorBytes) {
  for (llvm::Instruction &step : llvm::make_early_inc_range(llvm::instructions(function))) {
    Value *x = matchTruncation(step);
    if (!x)
      continue;
    unsigned count = llvm::cast<llvm::FixedVectorType>(x->getType())->getNumElements();
    unsigned lanes = std::min<unsigned>(vectorBytes / 4, 1U << llvm::countr_zero(count));
    if (lanes < 4)
      continue;
    // Only AVX-512 can round in the same instruction, whatever mode the thread has set.
    bool rounds = lanes == 16 && match(x, m_Intrinsic<llvm::Intrinsic::roundeven>(m_Value(x)));
    llvm::IRBuilder<> b(&step);
    llvm::SmallVector<Value *> parts;
    for (unsigned first = 0; first < count; first += lanes)
      parts.push_back(convert(
          b, b.CreateShuffleVector(x, llvm::createSequentialMask(first, lanes, 0)), lanes, rounds));
    step.replaceAllUsesWith(parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts));
    step.eraseFromParent();
  }
}

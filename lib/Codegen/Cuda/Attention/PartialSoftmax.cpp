#include "PartialSoftmax.h"

#include "AttentionBlock.h"
#include "Common/Arithmetic.h"
#include "Common/Elementary/Term.h"

#include <cmath>
#include <numbers>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

/// No sum of f16 values overflows, and small weights would lose bits as f16.
static int countHalvings(const AttentionProblem &problem) {
  constexpr int64_t mostKeys = 1 << 24;
  return problem.valueType == DType::F16 ? 0
                                         : int(llvm::Log2_64_Ceil(std::clamp<int64_t>(
                                               problem.keys.getRange().max, 1, mostKeys)));
}

SoftmaxArithmetic::SoftmaxArithmetic(CudaEmitter &emitter, const AttentionProblem &problem)
    : emitter(emitter), problem(problem), halvings(countHalvings(problem)) {}

Value SoftmaxArithmetic::getShift(Value max) {
  Term greatest{&emitter, max};
  return where(equal(greatest, -INFINITY), 0.0, greatest).value;
}

Value SoftmaxArithmetic::exponentiate(Value score, Value shift) {
  Term power = (Term{&emitter, score} - Term{&emitter, shift}) * std::numbers::log2e;
  return emitter.callIntrinsic("llvm.nvvm.ex2.approx.ftz.f32", emitter.getF32Type(),
                               power.value)[0];
}

Value SoftmaxArithmetic::weigh(Value score, Value shift) {
  return (Term{&emitter, exponentiate(score, shift)} * std::ldexp(1.0, -halvings)).value;
}

PartialSoftmax SoftmaxArithmetic::merge(llvm::ArrayRef<PartialSoftmax> parts) {
  PartialSoftmax whole = parts.front();
  if (parts.size() == 1)
    return whole;
  for (const PartialSoftmax &part : parts.drop_front())
    whole.max = emitter.combine(Combiner::Max, DType::F32, whole.max, part.max);
  Value shift = getShift(whole.max);
  whole.total = whole.sums = emitter.constant(emitter.getF32Type(), 0);
  for (const PartialSoftmax &part : parts) {
    Value factor = exponentiate(part.max, shift);
    auto add = [&](Value own, Value before) {
      Values terms = {own, factor, before};
      emitter.unify(terms);
      return emitMultiplyAdd(emitter, DType::F32, terms[0], terms[1], terms[2]);
    };
    whole = {whole.max, add(part.total, whole.total), add(part.sums, whole.sums)};
  }
  return whole;
}

void SoftmaxArithmetic::finish(const Point &heads, SymInt row, SymInt column, int64_t width,
                               const PartialSoftmax &whole) {
  const OnlineSoftmax &softmax = *problem.softmax;
  mlir::Block &body = emitter.getBody(SoftmaxBody);
  Point point = problem.locateRow(emitter, heads, row);
  point.values[softmax.max] = whole.max;
  Term shift{&emitter, emitter.compute(softmax.shift, point)}, weights{&emitter, whole.total};
  Term rescale{&emitter, exponentiate(whole.max, shift.value)};
  // The difference is 0 if the shift is finite, and else NaN.
  Term total = weights * std::ldexp(1.0, halvings) * rescale + (shift - shift);
  Term hasKeys{&emitter, emitter.test(problem.keys >= 1)};
  // The mean stands for one key that has the whole total.
  point.values[softmax.total] = where(hasKeys, total, 0.0).value;
  point.values[softmax.exponential] = point.values.lookup(softmax.total);
  Term factor =
      where(hasKeys, Term{&emitter, emitter.compute(body.back().getOperand(0), point)}, 0.0);
  Point owned = emitter.mask(point, eq(column, 0));
  emitter.run(body, owned);

  Value mean = emitter.map(MapKind::Div, DType::F32,
                           {whole.sums, where(equal(weights, 0.0), 1.0, weights).value});
  emitResults(emitter, problem.resultMatrix.locate(emitter, heads, row, column, width),
              emitter.map(MapKind::Mul, DType::F32, {mean, factor.value}));
}

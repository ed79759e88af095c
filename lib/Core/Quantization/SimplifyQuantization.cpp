/// A quantisation is a cast from floats to bytes, with the steps before it that keep the order of
/// their values: scaling, shifting, rounding and clamping. Only `foldIntoScales` can change a
/// code, and only one that is within rounding of a tie.
#include "DynamicRanges.h"
#include "KnownValues.h"
#include "Requantization.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using enum MapKind;
using mlir::Operation;
using mlir::Value;

using Steps = llvm::SmallVector<Step>;

/// More than any spelling of a quantisation, or of its inverse, has.
static constexpr size_t maxSteps = 16;
/// How many inserts deep a quantisation moves, and how many a max pooling's operand may have.
static constexpr int maxParts = 256, maxPooledParts = 4;

static bool keepsOrder(const Step &step) {
  if (step.kind == Mul || step.kind == Div)
    return step.constant > 0 && std::isfinite(step.constant);
  return step.kind == Min || step.kind == Max || std::isfinite(step.constant);
}

namespace {
class Quantization {
public:
  explicit Quantization(CastOp cast) : builder(cast), dtype(getDType(cast)) {
    input = cast.getInput();
    while (steps.size() < maxSteps && input.hasOneUse()) {
      auto found = Step::match(input);
      if (!found || !isFloat(getDType(found->second)) || !keepsOrder(found->first))
        break;
      steps.insert(steps.begin(), found->first);
      input = found->second;
    }
  }

  /// Null unless the steps clamp their result to the range of the codes.
  Value rewrite() {
    std::optional<double> least = evaluate(steps, -INFINITY), greatest = evaluate(steps, INFINITY);
    if (!least || !greatest || !getBounds(dtype).contains({*least, *greatest}))
      return {};
    bounds = {*least, *greatest};
    return quantize(input, maxParts);
  }

private:
  std::optional<double> findCode(std::optional<double> x) const {
    x = x ? evaluate(steps, *x) : std::nullopt;
    return x ? evaluate(Step{std::nullopt, dtype}, *x) : std::nullopt;
  }

  /// The codes that `value` is dequantised from, if quantising gives each of them back.
  std::optional<Viewed> findSameCodes(Value value) const {
    Viewed codes{value};
    Steps inverse;
    for (codes.skipViews(); !isByte(getDType(codes.source)); codes.skipViews()) {
      auto found = Step::match(codes.source);
      if (!found || inverse.size() == maxSteps)
        return std::nullopt;
      inverse.insert(inverse.begin(), found->first);
      codes.source = found->second;
    }
    if (getDType(codes.source) != dtype)
      return std::nullopt;
    auto [least, greatest] = findBounds(codes.source);
    for (int code = int(least); code <= greatest; ++code)
      if (findCode(evaluate(inverse, code)) != code)
        return std::nullopt;
    return codes;
  }

  /// Whether quantising `value` takes no arithmetic. It then holds no NaN either.
  bool hasCodes(Value value, int depth) const {
    if (auto insert = skipViews(value).getDefiningOp<InsertOp>())
      return depth > 0 && hasCodes(insert.getTarget(), depth - 1) &&
             hasCodes(insert.getUpdate(), depth - 1);
    return findCode(findConstant(value)) || findSameCodes(value);
  }

  /// Quantises the parts of a concatenation or a padding, and the operand of a max pooling.
  Value quantizeEarlier(Operation *op, int depth) {
    TensorType type = getTensorType(op->getResult(0)).with(dtype);
    if (mlir::isa<UndefinedOp>(op))
      return UndefinedOp::create(builder, type);
    if (auto insert = mlir::dyn_cast<InsertOp>(op)) {
      Value target = quantize(insert.getTarget(), depth),
            update = quantize(insert.getUpdate(), depth);
      return InsertOp::create(builder, type, target, update, insert.getStarts(), insert.getSteps());
    }
    auto reduce = mlir::dyn_cast<ReduceOp>(op);
    if (!reduce || !llvm::is_contained({Combiner::Min, Combiner::Max}, reduce.getCombiner()) ||
        !hasCodes(reduce.getInput(), maxPooledParts))
      return {};
    return ReduceOp::create(builder, type, reduce.getCombiner(), quantize(reduce.getInput(), depth),
                            reduce.getAxes());
  }

  Value quantize(Value value, int depth) {
    if (std::optional<double> code = findCode(findConstant(value)))
      return builder.fill(getTensorType(value).with(dtype), *code);
    if (std::optional<Viewed> codes = findSameCodes(value))
      return builder.applyViews(*codes);
    Viewed viewed{value};
    viewed.skipViews();
    // The floats should vanish, and none that a slice drops should be quantised.
    Operation *source = viewed.source.getDefiningOp();
    bool canMove = depth > 0 && source && (source->hasOneUse() || mlir::isa<UndefinedOp>(source)) &&
                   llvm::all_of(viewed.views, [](Operation *view) {
                     return view->hasOneUse() && !mlir::isa<SliceOp>(view);
                   });
    if (Value codes = canMove ? quantizeEarlier(source, depth - 1) : Value())
      return builder.applyViews({codes, viewed.views});
    return applySteps(value);
  }

  /// All clamps become one near the end, so a ReLU costs nothing.
  Value applySteps(Value x) {
    Steps rest = llvm::filter_to_vector(steps, [](const Step &step) {
      bool addsZero = (step.kind == Add || step.kind == Sub) && step.constant == 0;
      return step.kind != Min && step.kind != Max && !addsZero;
    });
    // A device can round and convert in one instruction.
    bool roundsLast = !rest.empty() && rest.back().kind == RoundEven &&
                      bounds.least == std::trunc(bounds.least) &&
                      bounds.greatest == std::trunc(bounds.greatest);
    rest.pop_back_n(roundsLast);
    for (const Step &step : rest)
      x = applyStep(step, x);
    // Unlike Min and Max, these need not allow for a bound that is NaN.
    x = builder.cast(x, getComputeType(getDType(x)));
    Value least = builder.fill(getTensorType(x), bounds.least),
          greatest = builder.fill(getTensorType(x), bounds.greatest);
    x = MapOp::create(builder, Select, {builder.map(Less, x, least), least, x});
    x = MapOp::create(builder, Select, {builder.map(Less, greatest, x), greatest, x});
    return builder.cast(roundsLast ? MapOp::create(builder, RoundEven, x) : x, dtype);
  }

  Value applyStep(const Step &step, Value x) {
    if (!step.kind)
      return builder.cast(x, step.dtype);
    if (step.kind == RoundEven)
      return MapOp::create(builder, RoundEven, x);
    Value folded;
    if (step.kind == Mul || step.kind == Div)
      folded = foldIntoScales(builder, x, step.kind == Mul ? step.constant : 1 / step.constant);
    return folded ? folded : builder.map(*step.kind, x, step.constant);
  }

  TensorBuilder builder;
  DType dtype;
  Value input;
  /// From the input to the operand of the cast.
  Steps steps;
  Bounds bounds{};
};
} // namespace

/// Has each reader of a dequantised activation read the bytes, which are a quarter as large.
static void recomputeIfShared(MapOp op) {
  if (op->hasOneUse() || op.getKind() != Mul || !isFloat(getDType(op)))
    return;
  llvm::SmallVector<Operation *> steps;
  Value value = op;
  for (; !isByte(getDType(value)); value = skipViews(value)) {
    auto found = Step::match(value);
    if (!found || steps.size() == 3)
      return;
    steps.push_back(value.getDefiningOp());
    value = found->second;
  }
  for (Operation *step : steps)
    if (!isFree(step))
      step->setDiscardableAttr(recomputedAttrName, mlir::UnitAttr::get(op.getContext()));
}

static void simplifyQuantization(mlir::Block &body, const Limits &limits) {
  auto casts = llvm::filter_to_vector(body.getOps<CastOp>(), [](CastOp cast) {
    return isByte(getDType(cast)) && isFloat(getDType(cast.getInput()));
  });
  if (casts.empty())
    return;
  scheduleDynamicRanges(casts);
  // Each leaves the old ops in place until all are rewritten, as a later one reads their bounds.
  llvm::SmallVector<std::pair<CastOp, Value>> replacements;
  for (CastOp cast : casts)
    if (Value codes = Quantization(cast).rewrite())
      replacements.emplace_back(cast, codes);
  for (auto [cast, codes] : llvm::reverse(replacements))
    cast.replaceAllUsesWith(codes);
  simplify(body, limits);

  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  for (MapOp op : body.getOps<MapOp>())
    if (!loadTimeValues.contains(op))
      recomputeIfShared(op);
}

std::unique_ptr<mlir::Pass> core::createSimplifyQuantizationPass(const Limits &limits) {
  return makePass("rushlight-simplify-quantization", "Keep quantised activations in bytes",
                  [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      simplifyQuantization(function.front(), limits);
                  });
}

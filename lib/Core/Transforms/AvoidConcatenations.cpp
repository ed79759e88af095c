/// A concatenation is stored, with a kernel for each part. This does without it where a program
/// only uses one to swap the halves of a tensor, or to give a softmax one more logit.
#include "UniqueOps.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
/// Two tensors that are joined along their last axis.
struct Pair {
  Value first, second;
};

/// A slice, which may be negated.
struct Half {
  SliceOp slice;
  bool isNegated;
};

/// Makes ops before the one that is being replaced.
class Rewriter : public mlir::ImplicitLocOpBuilder {
public:
  explicit Rewriter(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  Value map(MapKind kind, mlir::ValueRange operands) {
    return MapOp::create(*this, kind, operands);
  }
  Value reshape(Value value, llvm::ArrayRef<SymInt> sizes) {
    return ReshapeOp::create(*this, getTensorType(value).with(sizes), value);
  }
  /// `value` has the last axes of `like`, or 1 in their place.
  Value broadcast(Value value, Value like) {
    Shape sizes = getTensorType(value).getShape();
    sizes.insert(sizes.begin(), getTensorType(like).getRank() - sizes.size(), 1);
    return BroadcastOp::create(*this, getTensorType(value).with(getTensorType(like).getSizes()),
                               reshape(value, sizes));
  }
  /// It keeps the last axis, as one of 1.
  Value reduceRows(Combiner combiner, Value value) {
    Shape sizes = getTensorType(value).getShape();
    sizes.pop_back();
    Value reduced = ReduceOp::create(*this, getTensorType(value).with(sizes), combiner, value,
                                     llvm::ArrayRef{int64_t(sizes.size())});
    sizes.emplace_back(1);
    return reshape(reduced, sizes);
  }
};
} // namespace

static SymInt getLength(Value value) { return getTensorType(value).getSizes().back(); }

static bool hasUnitSteps(llvm::ArrayRef<SymInt> steps) {
  return llvm::all_of(steps, [](SymInt step) { return step == 1; });
}

/// Whether `part` is all of the rows of `whole`, from `start` on.
static bool takesRows(Value whole, Value part, auto op, SymInt start) {
  Shape starts(op.getStarts().size(), 0);
  starts.back() = start;
  return hasUnitSteps(op.getSteps()) && llvm::equal(op.getStarts(), starts) &&
         getTensorType(part).getSizes().drop_back() == getTensorType(whole).getSizes().drop_back();
}

static std::optional<Pair> findPair(Value value) {
  auto second = value.getDefiningOp<InsertOp>();
  auto first = second ? second.getTarget().getDefiningOp<InsertOp>() : nullptr;
  if (!first || !first.getTarget().getDefiningOp<UndefinedOp>() || first.getStarts().empty())
    return std::nullopt;
  Pair pair{first.getUpdate(), second.getUpdate()};
  bool fits = takesRows(value, pair.first, first, 0) &&
              takesRows(value, pair.second, second, getLength(pair.first)) &&
              getLength(pair.first) + getLength(pair.second) == getLength(value);
  return fits ? std::optional(pair) : std::nullopt;
}

static MapOp findMap(Value value, MapKind kind) {
  auto map = llvm::dyn_cast_if_present<MapOp>(value ? value.getDefiningOp() : nullptr);
  return map && map.getKind() == kind ? map : MapOp();
}

static Half findHalf(Value value) {
  MapOp negation = findMap(value, MapKind::Neg);
  return {(negation ? negation.getOperand(0) : value).getDefiningOp<SliceOp>(),
          negation != nullptr};
}

/// A rotary embedding joins the second half of each row, negated, and the first. That is a view,
/// with a choice of sign.
static Value swapHalves(InsertOp op) {
  // Shorter halves would not be read in whole vectors.
  constexpr int64_t lengthUnit = 8;
  std::optional<Pair> pair = findPair(op);
  if (!pair)
    return {};
  SymInt length = getLength(pair->first);
  auto [first, negatesFirst] = findHalf(pair->first);
  auto [second, negatesSecond] = findHalf(pair->second);
  if (!first || !second || first.getInput() != second.getInput() ||
      first.getType() != second.getType() || !length.isConstant() ||
      floorMod(length, lengthUnit) != 0 || !hasUnitSteps(first.getSteps()) ||
      !hasUnitSteps(second.getSteps()) ||
      first.getStarts().drop_back() != second.getStarts().drop_back() ||
      first.getStarts().back() != second.getStarts().back() + length)
    return {};

  Rewriter rewriter(op);
  Shape sizes = op.getType().getShape();
  sizes.back() = 2;
  sizes.push_back(length);
  Value halves = rewriter.reshape(SliceOp::create(rewriter, op.getType(), first.getInput(),
                                                  second.getStarts(), second.getSteps()),
                                  sizes);
  Shape starts(sizes.size(), 0), steps(sizes.size(), 1);
  starts.end()[-2] = 1;
  steps.end()[-2] = -1;
  Value swapped = rewriter.reshape(
      SliceOp::create(rewriter, halves.getType(), halves, starts, steps), op.getType().getSizes());
  if (!negatesFirst && !negatesSecond)
    return swapped;

  TensorType integer = TensorType::get(op.getContext(), {}, DType::I64);
  Value places = IotaOp::create(rewriter, integer.with(Shape{2 * length}));
  Value middle = rewriter.broadcast(SizeOp::create(rewriter, integer, length), places);
  Value isFirst = rewriter.broadcast(rewriter.map(MapKind::Less, {places, middle}), swapped);
  Value negated = rewriter.map(MapKind::Neg, swapped);
  return rewriter.map(MapKind::Select, {isFirst, negatesFirst ? negated : swapped,
                                        negatesSecond ? negated : swapped});
}

/// The value with one element in each row that `value` repeats along the rows.
static Value findRepeated(Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return {};
  Shape sizes = broadcast.getType().getShape();
  sizes.back() = 1;
  return broadcast.getInput().getType().getShape() == sizes ? broadcast.getInput() : Value();
}

/// Whether `column` has each row of `rows`, combined.
static bool reduces(Value column, Combiner combiner, Value rows) {
  auto reshape = llvm::dyn_cast_if_present<ReshapeOp>(column ? column.getDefiningOp() : nullptr);
  auto reduce = reshape ? reshape.getInput().getDefiningOp<ReduceOp>() : nullptr;
  return reduce && reduce.getCombiner() == combiner && reduce.getInput() == rows &&
         reduce.getAxes() == llvm::ArrayRef{getTensorType(rows).getRank() - 1};
}

/// For `x - max(x)` along the rows: x.
static Value findUnshifted(Value value) {
  MapOp difference = findMap(value, MapKind::Sub);
  return difference && reduces(findRepeated(difference.getOperand(1)), Combiner::Max,
                               difference.getOperand(0))
             ? difference.getOperand(0)
             : Value();
}

/// An attention sink is a further logit of each row, whose probability is dropped. It only adds to
/// the maximum and to the total.
static Value separateSink(SliceOp op) {
  MapOp product = op.getStarts().empty() ? MapOp() : findMap(op.getInput(), MapKind::Mul);
  if (!product)
    return {};
  MapOp exponentials = findMap(product.getOperand(0), MapKind::Exp);
  MapOp reciprocal = findMap(findRepeated(product.getOperand(1)), MapKind::Div);
  if (!exponentials || !reciprocal ||
      !reduces(reciprocal.getOperand(1), Combiner::Sum, exponentials))
    return {};
  Value logits = findUnshifted(exponentials.getOperand(0));
  // Taking the maximum away twice changes nothing.
  if (Value earlier = findUnshifted(logits))
    logits = earlier;
  std::optional<Pair> pair = logits ? findPair(logits) : std::nullopt;
  if (!pair || getLength(pair->second) != 1 || pair->first.getType() != op.getType() ||
      !takesRows(logits, op, op, 0))
    return {};

  Rewriter rewriter(op);
  auto [scores, sinks] = *pair;
  auto exponentiate = [&](Value values, Value max) {
    return rewriter.map(MapKind::Exp, rewriter.map(MapKind::Sub, {values, max}));
  };
  Value max = rewriter.map(MapKind::Max, {rewriter.reduceRows(Combiner::Max, scores), sinks});
  Value weights = exponentiate(scores, rewriter.broadcast(max, scores));
  Value ofScores = rewriter.reduceRows(Combiner::Sum, weights);
  Value total = rewriter.map(MapKind::Add, {ofScores, exponentiate(sinks, max)});
  Value factor = rewriter.map(MapKind::Div, {reciprocal.getOperand(0), total});
  return rewriter.map(MapKind::Mul, {weights, rewriter.broadcast(factor, scores)});
}

static void avoidConcatenations(mlir::Block &body) {
  for (Operation &op : body) {
    Value replacement;
    if (auto insert = mlir::dyn_cast<InsertOp>(op))
      replacement = swapHalves(insert);
    else if (auto slice = mlir::dyn_cast<SliceOp>(op))
      replacement = separateSink(slice);
    if (replacement)
      op.getResult(0).replaceAllUsesWith(replacement);
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createAvoidConcatenationsPass() {
  return makePass("rushlight-avoid-concatenations",
                  "Spell rotary embeddings and attention sinks without concatenations",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      avoidConcatenations(function.front());
                  });
}

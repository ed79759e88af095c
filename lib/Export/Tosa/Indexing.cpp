/// Sorts, scatters, and the slices whose places TOSA cannot be told, in terms of gathers.
#include "Common/SourceOps.h"
#include "Constants.h"
#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/Convolution.h"

#include <set>
#include <unordered_set>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

static bool isEmpty(Value value) { return getTensorType(value).getElementCount() == 0; }

/// Whether each element of `indices` is its own index along axis 0, of which there are `count`.
static bool countsRows(Value indices, SymInt count) {
  if (!skipViews(indices).getDefiningOp<IotaOp>() || getShape(indices).front() != count)
    return false;
  StridedView view = StridedView::of(indices);
  bool counts = view.source.getDefiningOp<IotaOp>() && view.offset == 0;
  for (auto [axis, size, stride] : llvm::enumerate(getShape(indices), view.strides))
    counts &= size == 1 || stride == int64_t(axis == 0);
  return counts;
}

namespace {
/// Each `expand` gives what replaces the op, or null if it stays.
class Expander {
public:
  /// `axisSymbols` are those that the sizes of arguments give a value.
  Expander(Operation *op, const std::unordered_set<SymInt> &axisSymbols)
      : b(op), axisSymbols(axisSymbols) {}

  Value expand(SliceOp op) {
    Shape from = getShape(op.getInput()), sizes = getShape(op), starts = op.getStarts(),
          steps = op.getSteps();
    Value input = op.getInput();
    for (auto [axis, whole, size, start, step] : llvm::enumerate(from, sizes, starts, steps)) {
      // A gather spares the shape ops of TOSA 1.1, where the indices can be counted.
      bool cutsTable = whole.isConstant() && !size.isConstant() && !dependsOnData(size);
      if (dependsOnData(start) || !step.isConstant() || cutsTable) {
        Value indices = b.getPositions({size}, std::exchange(start, 0), {std::exchange(step, 1)});
        input = b.take(input, int64_t(axis), indices);
      }
    }
    return input == op.getInput() ? Value() : b.make<SliceOp>(op.getType(), input, starts, steps);
  }

  /// Each element of the target looks for the element of the update that falls on it.
  Value expand(InsertOp op) {
    Shape sizes = getShape(op), starts = op.getStarts(), steps = op.getSteps();
    Value update = op.getUpdate(), isHit;
    ConstantOp background = findRepeatedConstant(op.getTarget());
    for (auto [axis, size, start, step] : llvm::enumerate(sizes, starts, steps)) {
      SymInt count = getShape(update)[axis];
      if (!dependsOnData(start) && (step == 1 || count == 1)) {
        step = 1;
        continue;
      }
      if (background && !dependsOnData(start) && step.getConstant() > 0) {
        update = spaceOut(update, axis, std::exchange(step, 1), background.getBits());
        continue;
      }
      background = nullptr;
      SymInt sign = where(step < 0, -1, 1);
      Term distance = b.term(b.getPositions({size}, -start * sign, {sign}));
      Term gap = fillLike(distance, step * sign), index = distance / gap;
      Term hits = (distance >= 0) & equal(index * gap, distance) & (index < fillLike(index, count));
      update = b.take(update, int64_t(axis), hits.select(index, 0));
      Value here = b.spread(hits, getShape(update), axis);
      isHit =
          isHit ? b.term(here) & b.term(b.take(isHit, int64_t(axis), hits.select(index, 0))) : here;
      start = 0;
      step = 1;
    }
    if (isHit) {
      Value old = b.make<SliceOp>(update.getType(), op.getTarget(), starts, steps);
      update = b.term(isHit).select(b.term(update), b.term(old));
    }
    return b.make<InsertOp>(op.getType(), op.getTarget(), update, starts, steps);
  }

  Value expand(GatherOp op) {
    Shape sizes = getShape(op.getInput());
    auto indices = llvm::to_vector_of<Value>(op.getIndices());
    int64_t first = indices.size() > 1 && countsRows(indices[0], sizes[0]);
    for (; indices.size() > first + 1; indices.erase(indices.begin() + first + 1)) {
      SymInt size = sizes[first + 1];
      indices[first] =
          b.term(b.map(MapKind::Mul, indices[first], size)) + b.term(indices[first + 1]);
      sizes[first] = sizes[first] * size;
      sizes.erase(sizes.begin() + first + 1);
    }
    return b.make<GatherOp>(op.getType(), b.reshape(op.getInput(), sizes), indices);
  }

  /// TOSA's scatter only replaces, and no row twice.
  Value expand(ScatterOp op) {
    Value target = op.getTarget(), update = op.getUpdate(), indices = op.getIndices().front();
    if (isEmpty(update))
      return target;
    Combiner combiner = op.getCombiner();
    bool mayRepeat = !areDistinct(indices);
    SymInt count = getShape(indices).front(), rows = getShape(target).front();
    // Indices are in range, which their bounds may not show.
    indices = b.cast(b.cast(indices, DType::I32), DType::I64);
    // The last update of each row counts, once the others are combined into it.
    Value isOverridden;
    if (mayRepeat && isLong(count)) {
      Value order = sort(indices);
      indices = b.take(indices, 0, order);
      update = combineRuns(combiner, b.take(update, 0, order), indices);
      Value next = b.surround(b.slice(indices, 0, 1, count - 1), {0}, {1}, -1);
      isOverridden = equal(b.term(indices), b.term(next));
    } else if (mayRepeat) {
      Shape pairs{count, count};
      Term isSame = equal(b.term(b.spread(indices, pairs, 0)), b.term(b.spread(indices, pairs, 1)));
      update = combinePairs(combiner, update, isSame);
      isOverridden = reduceAxis(Combiner::Max,
                                isSame & (b.term(b.iota(pairs, 0)) < b.term(b.iota(pairs, 1))), 1);
    }
    if (combiner != Combiner::Replace)
      update = b.map(getMapKind(combiner), {b.take(target, 0, indices), update});
    if (mayRepeat) {
      // The others go to rows of their own, which are then dropped.
      Term spare = b.term(b.getPositions({count}, rows, {1}));
      indices = b.term(isOverridden).select(spare, b.term(indices));
      Shape none(op.getType().getRank(), 0), after = none;
      after.front() = count;
      target = b.surround(target, none, after, 0);
    }
    return b.slice(b.make<ScatterOp>(target.getType(), Combiner::Replace, target, update,
                                     mlir::ValueRange(indices)),
                   0, 0, rows);
  }

  Value expand(SortOp op) {
    Shape sizes = getShape(op);
    return b.slice(sort(op.getKeys()), sizes.size() - 1, 0, sizes.back());
  }

  /// TOSA has no product of integers, so halves are multiplied until one element is left.
  Value expand(ReduceOp op) {
    DType dtype = getDType(op);
    if (isEmpty(op.getInput()))
      return b.fill(op.getType(), getIdentity(op.getCombiner(), dtype));
    if (op.getCombiner() != Combiner::Product || isFloat(dtype))
      return {};
    Value result = op.getInput();
    for (int64_t axis : op.getAxes()) {
      std::optional<int64_t> length = getShape(result)[axis].getConstant();
      if (!length)
        refuse(op, "TOSA cannot multiply a varying number of integers");
      for (int64_t count = *length; count > 1; count = (count + 1) / 2) {
        Shape none(getShape(result).size(), 0), after = none;
        after[axis] = count % 2;
        Value upper = b.slice(result, axis, (count + 1) / 2, count / 2);
        result = b.map(MapKind::Mul, {b.slice(result, axis, 0, (count + 1) / 2),
                                      b.surround(upper, none, after, 1)});
      }
    }
    return b.reshape(result, getShape(op));
  }

private:
  Term fillLike(const Term &like, SymInt value) { return b.term(b.fillLike(like, value)); }

  /// Puts `step - 1` elements with these bits between the neighbours along an axis.
  Value spaceOut(Value input, size_t axis, SymInt step, uint64_t bits) {
    Shape sizes = getShape(input);
    auto place = sizes.begin() + ptrdiff_t(axis);
    Value rows = b.reshape(
        input, {product({sizes.begin(), place + 1}), 1, product({place + 1, sizes.end()})});
    *place = *place * step;
    rows = b.reshape(b.surround(rows, {0, 0, 0}, {0, step - 1, 0}, bits), sizes);
    return b.slice(rows, axis, 0, *place - step + 1);
  }

  bool dependsOnData(SymInt value) const {
    return llvm::any_of(value.getSymbols(), [&](SymInt one) { return !axisSymbols.contains(one); });
  }

  static bool areDistinct(Value indices) {
    if (getShape(indices).front() == 1 || countsRows(indices, getShape(indices).front()))
      return true;
    ConstantEvaluator evaluator;
    const Elements *known = evaluator.evaluate(indices);
    return known && std::set(known->begin(), known->end()).size() == known->size();
  }

  /// Whether to avoid comparing each element with each. That takes few ops, and any length.
  static bool isLong(SymInt length) {
    constexpr int64_t maxPaired = 128;
    return length.getConstant() > maxPaired;
  }

  Value reduceAxis(Combiner combiner, Value input, int64_t axis) {
    Shape sizes = getShape(input);
    sizes.erase(sizes.begin() + axis);
    auto op = b.make<ReduceOp>(getTensorType(input).with(sizes), combiner, input,
                               llvm::ArrayRef<int64_t>(axis));
    Value expanded = expand(op);
    return expanded ? expanded : op;
  }

  /// Combines each row with all for which `isSame` holds.
  Value combinePairs(Combiner combiner, Value rows, Value isSame) {
    if (combiner == Combiner::Replace)
      return rows;
    Shape sizes = getShape(rows);
    Shape all{sizes[0], sizes[0], product({sizes.begin() + 1, sizes.end()})};
    auto stretch = [&](Value value, const Shape &own) {
      return b.term(b.broadcast(b.reshape(value, own), all));
    };
    Term neutral =
        b.term(b.fill(getTensorType(rows).with(all), getIdentity(combiner, getDType(rows))));
    Term terms =
        stretch(isSame, {all[0], all[1], 1}).select(stretch(rows, {1, all[1], all[2]}), neutral);
    return b.reshape(reduceAxis(combiner, terms, 1), sizes);
  }

  /// Combines each row with those before it that have the same index. The reach doubles each time.
  Value combineRuns(Combiner combiner, Value rows, Value indices) {
    Shape sizes = getShape(rows), none(sizes.size(), 0), before = none;
    int64_t count = sizes.front().getConstantTerm();
    for (int64_t reach = 1; reach < count && combiner != Combiner::Replace; reach *= 2) {
      before.front() = reach;
      Value earlier = b.surround(b.slice(rows, 0, 0, count - reach), before, none, 0);
      Value theirs = b.surround(b.slice(indices, 0, 0, count - reach), {reach}, {0}, -1);
      Term isSame = b.term(b.spread(equal(b.term(indices), b.term(theirs)), sizes, 0));
      rows = isSame.select(b.term(b.map(getMapKind(combiner), {earlier, rows})), b.term(rows));
    }
    return rows;
  }

  static Term precedes(const Term &key, const Term &index, const Term &other, const Term &its) {
    return (key < other) | (equal(key, other) & (index < its));
  }

  /// The indices of the keys in order, along the last axis.
  Value sort(Value keys) {

    Shape sizes = getShape(keys);
    SymInt length = sizes.back();
    Value rows = b.reshape(keys, {product({sizes.begin(), sizes.end() - 1}), length});
    return b.reshape(isLong(length) ? sortByNetwork(rows) : sortByCounting(rows), sizes);
  }

  /// The place of a key is the number of those that precede it.
  Value sortByCounting(Value keys) {
    Shape sizes = getShape(keys), pairs{sizes[0], sizes[1], sizes[1]};
    auto along = [&](Value rows, size_t axis) {
      Shape own = pairs;
      own[3 - axis] = 1;
      return b.term(b.broadcast(b.reshape(rows, own), pairs));
    };
    Term own = b.term(b.iota(pairs, 1)), other = b.term(b.iota(pairs, 2));
    Value places = reduceAxis(
        Combiner::Sum, precedes(along(keys, 2), other, along(keys, 1), own).to(DType::I64), 2);
    return reduceAxis(Combiner::Max, equal(along(places, 2), own).select(other, 0), 2);
  }

  /// A bitonic sort in which the lesser always goes first, so places past the end can be left out.
  Value sortByNetwork(Value rows) {
    Term keys = b.term(b.shiftAxis(rows, 1, 0));
    Shape sizes = getShape(keys);
    int64_t length = sizes.front().getConstantTerm();
    Term order = b.term(b.iota(sizes, 0)), here = b.term(b.iota({length}, 0));
    for (int64_t run = 1; run < length; run *= 2)
      for (int64_t distance = run; distance > 0; distance /= 2) {
        Term there = here ^ double(distance == run ? (2 * run) - 1 : distance);
        Term partner = (there < double(length)).select(there, here);
        Term otherKeys = b.term(b.take(keys, 0, partner));
        Term others = b.term(b.take(order, 0, partner));
        Term isLater = b.term(b.spread(there < here, sizes, 0));
        Term swaps = precedes(otherKeys, others, keys, order) ^ isLater;
        keys = swaps.select(otherKeys, keys);
        order = swaps.select(others, order);
      }
    return b.shiftAxis(order, 0, 1);
  }

  Rewriter b;
  const std::unordered_set<SymInt> &axisSymbols;
};
} // namespace

void tosa::expandIndexing(mlir::ModuleOp module) {
  std::unordered_set<SymInt> axisSymbols;
  for (auto function :
       llvm::make_filter_range(module.getOps<mlir::func::FuncOp>(), std::not_fn(isBody)))
    for (Value argument : function.getArguments())
      for (SymInt size : getShape(argument))
        for (SymInt symbol : size.getSymbols())
          axisSymbols.insert(symbol);
  rewriteOps(module, [&](Operation *op) {
    if (isEmpty(op->getResult(0)))
      return Value();
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case<SliceOp, InsertOp, GatherOp, ScatterOp, SortOp, ReduceOp>(
            [&](auto typed) { return Expander(op, axisSymbols).expand(typed); })
        .Default(Value());
  });
}

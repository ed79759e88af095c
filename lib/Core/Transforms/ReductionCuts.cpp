#include "ReductionCuts.h"

#include "rushlight/Support/Polynomial.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

Reduction::Reduction(ReduceOp op, const Limits::SplitReductions &limits)
    : op(op), order(findMemoryOrder(op.getInput())) {
  // The reduced axes that no kept one follows.
  AxisList row;
  for (auto [place, axis] : llvm::enumerate(order)) {
    sizes.push_back(op.getInput().getType().getSizes()[axis]);
    bool isReduced = llvm::is_contained(op.getAxes(), axis);
    if (isReduced)
      axes.push_back(place);
    if (sizes.back() != 1 && isReduced)
      row.push_back(place);
    else if (sizes.back() != 1)
      spanned.append(std::exchange(row, {}));
  }
  hasShortRows = !row.empty() && (multiplySizes(row) <= limits.maxShortRow).isTrue() &&
                 multiplySizes(spanned).getRange().max >= limits.minColumnPartLength;
  hasColumns = row.empty() || hasShortRows;
  if (!hasColumns)
    spanned.append(row);
}

static bool isBroadcastAgain(Value value, int stepsLeft = 8) {
  return stepsLeft > 0 && llvm::any_of(value.getUsers(), [&](Operation *user) {
           return mlir::isa<BroadcastOp>(user) ||
                  (mlir::isa<MapOp, CastOp, ReshapeOp>(user) &&
                   isBroadcastAgain(user->getResult(0), stepsLeft - 1));
         });
}

/// Whether the reduction may leave most of the device idle. Symbolic rows are mostly many.
static bool isStarved(Reduction &reduction, const Limits::SplitReductions &limits) {
  if (!reduction.hasColumns)
    return (reduction.op.getType().getElementCount() <= limits.maxRowResults).isTrue();
  return reduction.hasShortRows ||
         reduction.op.getType().getElementCount().getRange().min <= limits.maxColumnResults;
}

bool core::isWorthSplitting(Reduction &reduction, const Limits::SplitReductions &limits) {
  SymInt elements = product(reduction.sizes);
  if (reduction.spanned.empty() || elements.getRange().max < limits.minElements)
    return false;
  // A symbolic row of a softmax or a norm is seldom long, and gains more from being one kernel.
  if (!(elements >= limits.minElements).isTrue() && reduction.spanned.size() == 1 &&
      !reduction.hasShortRows && isBroadcastAgain(reduction.op))
    return false;
  int64_t length = reduction.multiplySizes(reduction.spanned).getRange().max;
  if (reduction.hasColumns && length > limits.maxColumnLength)
    return true;
  return isStarved(reduction, limits) &&
         (reduction.hasShortRows || (elements >= limits.minElements).isTrue() ||
          length >= limits.minElements);
}

/// The greatest number up to `most` that is known to divide `size`.
static int64_t findDivisor(SymInt size, int64_t most) {
  int64_t multiple = 0;
  for (const sym::Term &term : sym::toTerms(size))
    multiple = std::gcd(multiple, term.coefficient);
  while (multiple % most != 0)
    --most;
  return most;
}

std::optional<Cut> core::chooseCut(Reduction &reduction, const Limits::SplitReductions &limits) {
  int64_t wanted = reduction.hasColumns ? limits.columnPartLength : limits.rowPartLength;
  int64_t least = reduction.hasColumns ? limits.minColumnPartLength : limits.minRowPartLength;
  int64_t length = 1;
  for (int64_t axis : llvm::reverse(reduction.spanned)) {
    SymInt size = reduction.sizes[axis];
    int64_t room = wanted / length;
    bool isOutermost = axis == reduction.spanned.front();
    if (size.isConstant() && size.getConstantTerm() <= room && !isOutermost) {
      length *= size.getConstantTerm();
      continue;
    }
    if (int64_t divisor = findDivisor(size, room); divisor * length >= least)
      return Cut{axis, divisor};
    if (!isOutermost && !(size > wanted * 4).isTrue())
      return Cut{axis, size};
    // What is left over takes a third kernel.
    return isStarved(reduction, limits) ? std::optional(Cut{axis, room}) : std::nullopt;
  }
  return std::nullopt;
}

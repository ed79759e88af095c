#include "RowLayout.h"

#include "rushlight/Support/Polynomial.h"

using namespace rushlight;
using namespace rushlight::codegen;

std::optional<int64_t> codegen::findDivisor(SymInt expression, SymInt variable) {
  for (const sym::Term &term : sym::toTerms(expression))
    for (const sym::Atom *atom : term.factors)
      if (atom->kind == sym::Atom::FloorDiv && atom->lhs == variable)
        return atom->rhs.getConstant();
  return std::nullopt;
}

std::optional<RowLayout> codegen::findRowLayout(mlir::Value element, SymInt row, SymInt column,
                                                SymInt columns) {
  auto load = element.getDefiningOp<core::LoadOp>();
  if (!load || !load.getIndices().empty())
    return std::nullopt;
  SymInt ofRow = load.getPosition().substitute(column, 0), inRow = load.getPosition() - ofRow;
  RowLayout layout{
      .load = load, .rowStart = ofRow - ofRow.substitute(row, 0), .runLength = columns};
  SymInt stride = layout.rowStart.substitute(row, 1);
  if (layout.rowStart == row * stride && (stride >= 0).isTrue())
    layout.rowStride = stride;
  if (inRow == column)
    return layout;

  std::optional<int64_t> length = findDivisor(inRow, column), count = columns.getConstant();
  if (!length || !count || *count % *length != 0)
    return std::nullopt;
  layout.runs = *count / *length;
  layout.runLength = *length;
  layout.runStride = inRow.substitute(column, *length);
  bool isInRuns =
      inRow == floorMod(column, *length) + floorDiv(column, *length) * layout.runStride &&
      llvm::all_of(layout.runStride.getSymbols(),
                   [](SymInt symbol) { return core::getIntegerNumber(symbol).has_value(); });
  return isInRuns ? std::optional(layout) : std::nullopt;
}

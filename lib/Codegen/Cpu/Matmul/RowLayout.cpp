#include "RowLayout.h"

#include "rushlight/Support/Polynomial.h"

using namespace rushlight;
using namespace rushlight::codegen;

static llvm::SmallVector<int64_t> listDivisors(SymInt expression, SymInt variable) {
  llvm::SmallVector<int64_t> divisors;
  for (const sym::Term &term : sym::toTerms(expression))
    for (const sym::Atom *atom : term.factors)
      if (atom->kind == sym::Atom::FloorDiv && atom->lhs == variable && atom->rhs.isConstant())
        divisors.push_back(*atom->rhs.getConstant());
  return divisors;
}

std::optional<int64_t> codegen::findDivisor(SymInt expression, SymInt variable) {
  llvm::SmallVector<int64_t> divisors = listDivisors(expression, variable);
  return divisors.empty() ? std::nullopt : std::optional(divisors.front());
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

  std::optional<int64_t> count = columns.getConstant();
  for (int64_t length : listDivisors(inRow, column)) {
    if (!count || *count % length != 0 || *count == length)
      continue;
    SymInt run = SymInt::symbol("run.number", 0, *count / length - 1);
    SymInt offset = SymInt::symbol("run.offset", 0, length - 1);
    SymInt start = inRow.substitute(column, run * length);
    auto isSameForAllRows = [&](SymInt symbol) {
      return symbol == run || core::getIntegerNumber(symbol).has_value();
    };
    if (inRow.substitute(column, run * length + offset) != start + offset ||
        !llvm::all_of(start.getSymbols(), isSameForAllRows))
      continue;
    layout.runs = *count / length;
    layout.runLength = length;
    layout.runStart = start.substitute(run, getRunSymbol());
    return layout;
  }
  return std::nullopt;
}

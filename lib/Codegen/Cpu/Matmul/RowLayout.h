#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// How a matrix lies in memory, if its rows can be read where they are. A row is one or more
/// equally long runs of contiguous elements.
struct RowLayout {
  core::LoadOp load;
  /// How far a row starts after the first, in terms of its variable.
  SymInt rowStart;
  /// None if the rows are not evenly spaced.
  std::optional<SymInt> rowStride;
  int64_t runs = 1;
  SymInt runLength;
  /// How far run `getRunSymbol()` starts after the first.
  SymInt runStart;
};

inline SymInt getRunSymbol() { return SymInt::symbol("run", 0, maxSize); }

/// A constant that `expression` divides `variable` by.
std::optional<int64_t> findDivisor(SymInt expression, SymInt variable);

/// The layout of an `element` of a body, as `row` and `column` vary.
std::optional<RowLayout> findRowLayout(mlir::Value element, SymInt row, SymInt column,
                                       SymInt columns);

} // namespace rushlight::codegen

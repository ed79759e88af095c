#pragma once

#include "rushlight/Support/Polynomial.h"

#include <numeric>

namespace rushlight::codegen {

/// The greatest number that `value` is plainly a multiple of.
inline int64_t getKnownDivisor(SymInt value) {
  int64_t divisor = 0;
  for (const sym::Term &term : sym::toTerms(value))
    divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

inline SymInt roundUp(SymInt count, int64_t multiple) {
  return ceilDiv(count, multiple) * multiple;
}

} // namespace rushlight::codegen

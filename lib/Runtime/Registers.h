/// What can be worked out from a routine's integers alone.
#pragma once

#include "rushlight/Runtime/Plan.h"

namespace rushlight {

/// Throws Error on overflow: such a size must be refused, never allocated too small.
int64_t multiplySizes(int64_t lhs, int64_t rhs);

inline bool isArithmetic(Opcode opcode) { return opcode < Opcode::Read; }

inline int64_t compute(Opcode opcode, int64_t lhs, int64_t rhs) {
  // clang-format off
  switch (opcode) {
  case Opcode::Add:         return int64_t(uint64_t(lhs) + uint64_t(rhs));
  case Opcode::Multiply:    return multiplySizes(lhs, rhs);
  case Opcode::FloorDivide: return floorDivide(lhs, rhs);
  case Opcode::Min:         return std::min(lhs, rhs);
  case Opcode::Max:         return std::max(lhs, rhs);
  case Opcode::AtLeast:     return lhs >= rhs;
  default:                  return lhs == rhs;
  }
  // clang-format on
}

/// The most bytes that a routine holds at once. Only the code before its first read or branch is
/// counted, as the rest depends on data. The weights and literals of `uploaded` count too.
int64_t measurePeakBytes(const Routine &routine, std::vector<int64_t> registers,
                         const Plan *uploaded = nullptr);

} // namespace rushlight

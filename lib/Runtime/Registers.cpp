#include "Registers.h"

#include <algorithm>

using namespace rushlight;

int64_t rushlight::multiplySizes(int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(lhs, rhs, &product))
    return product;
  fail("the sizes of this call overflow: {} * {}", lhs, rhs);
}

int64_t rushlight::measurePeakBytes(const Routine &routine, std::vector<int64_t> registers,
                                    const Plan *uploaded) {
  std::vector<int64_t> heldBytes(routine.bufferCount);
  int64_t live = 0, peak = 0;
  for (auto [opcode, x, y, z] : routine.code) {
    if (opcode == Opcode::Read || opcode == Opcode::JumpUnless)
      break;
    if (isArithmetic(opcode)) {
      registers[x] = compute(opcode, registers[y], registers[z]);
    } else if (opcode == Opcode::Allocate || opcode == Opcode::Arena ||
               (uploaded && (opcode == Opcode::Weight || opcode == Opcode::Literal))) {
      heldBytes[x] = opcode == Opcode::Weight    ? uploaded->weights[y].type.getByteCount()
                     : opcode == Opcode::Literal ? uploaded->literals[y].type.getByteCount()
                                                 : registers[y];
      if (heldBytes[x] < 0 || __builtin_add_overflow(live, heldBytes[x], &live))
        return INT64_MAX;
      peak = std::max(peak, live);
    } else if (opcode == Opcode::Release) {
      live -= heldBytes[x];
    } else if (opcode == Opcode::StoreGlobal) {
      heldBytes[x] = 0;
    }
  }
  return peak;
}

/// The registers as expressions of the signature's symbols, or of `?` where data decides.
static Shape evaluateRegisters(const Function &function) {
  Shape r(function.routine.registers.begin(), function.routine.registers.end());
  std::ranges::copy(function.signature.getSymbols(), r.begin());
  std::vector<int> writeCounts(r.size());
  for (auto [opcode, x, y, z] : function.routine.code)
    if (opcode <= Opcode::Read)
      ++writeCounts[x];
  for (auto [opcode, x, y, z] : function.routine.code) {
    if (opcode > Opcode::Read)
      continue;
    r[x] = SymInt::symbol(format("?{}", x), -maxSize);
    if (writeCounts[x] > 1)
      continue;
    // clang-format off
    switch (opcode) {
    case Opcode::Add:         r[x] = r[y] + r[z]; break;
    case Opcode::Multiply:    r[x] = r[y] * r[z]; break;
    case Opcode::FloorDivide: r[x] = floorDiv(r[y], r[z]); break;
    case Opcode::Min:         r[x] = min(r[y], r[z]); break;
    case Opcode::Max:         r[x] = max(r[y], r[z]); break;
    case Opcode::AtLeast:     r[x] = (r[y] >= r[z]).asInt(); break;
    case Opcode::Equal:       r[x] = eq(r[y], r[z]).asInt(); break;
    default: break;
    }
    // clang-format on
  }
  return r;
}

std::vector<InputSpec> rushlight::describeResults(const Function &function) {
  Shape registers = evaluateRegisters(function);
  std::vector<InputSpec> results;
  auto returned = function.routine.results.begin();
  for (ValueKind kind : function.signature.results) {
    Routine::Result result = kind == ValueKind::None ? Routine::Result{} : *returned++;
    results.push_back({kind, result.dtype});
    for (Register size : result.sizes)
      results.back().sizes.push_back(registers[size]);
  }
  return results;
}

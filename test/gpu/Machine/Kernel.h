/// A kernel that has been decoded for running, with all the functions that it calls.
#pragma once

#include "Machine/Lanes.h"
#include "Ptx/Syntax.h"

#include <unordered_map>

namespace gpusim {

struct Instruction;
struct Warp;

/// The offset of a row or mask: in a warp's frame if it is even, and else, plus one, among the
/// kernel's constants. A row has 64 bits for each lane, or else 32, of which a narrower type uses
/// the lowest and ignores the rest.
using Operand = uint32_t;

/// Runs an instruction for at least one lane.
using Handler = void (*)(Warp &warp, const Instruction &instruction, Mask lanes);

enum class Flow : uint8_t {
  Next,
  Branch,
  /// Each lane goes to the label `target` plus its first operand, which is below `detail`.
  Indirect,
  Exit,
  /// It waits for the lanes in `members`, for the whole warp, or for the whole block.
  Collective,
  WarpAligned,
  Barrier,
};

enum class Rounding : uint8_t { Nearest, Zero, Down, Up, Away };

struct Address {
  Operand base = 0;
  bool isWide = false;
  Space space = Space::Generic;
  uint64_t offset = 0;
};

struct Instruction {
  Handler run = nullptr;
  Operand guard = 0;
  /// All ones if the guard is negated.
  Mask guardFlip = 0;
  Flow flow = Flow::Next;
  Rounding rounding = Rounding::Nearest;
  /// How many registers a vector has.
  uint8_t count = 1;
  /// Of the registers of a load, store or `cvt`, which may be wider than its types.
  bool isWide = false, isSourceWide = false;
  /// Its meaning is the handler's own.
  uint32_t detail = 0;
  /// The results come first.
  std::array<Operand, 14> operands = {};
  Operand members = 0;
  uint32_t target = 0;
  Type type, sourceType;
  int line = 0;
  Address address;
  std::string_view text;
};

/// What special registers tell the threads of a block.
struct Position {
  Extent blockSize, block, gridSize;
  uint32_t dynamicSharedBytes;
  std::vector<Extent> threads;
};

struct SpecialRegister {
  using Fill = void (*)(Row<uint32_t> &row, const Position &position, int firstThread, int axis);

  Operand operand;
  Fill fill;
  int axis;
};

struct alignas(64) CacheLine {
  std::array<std::byte, 64> bytes;
};

/// The first address of shared memory. The GPU keeps those below it for itself.
constexpr uint64_t sharedStart = 1024;

struct Kernel {
  std::string_view name;
  std::vector<Instruction> code;
  uint32_t entry = 0;
  /// The index in `code` of each label.
  std::vector<uint32_t> labels;
  std::vector<CacheLine> constants;
  std::vector<SpecialRegister> specialRegisters;
  /// Of a warp's registers, of a thread's local memory, and of a block's static shared memory.
  uint64_t frameBytes = 0, localBytes = 0, sharedBytes = 0;
  bool hasBarrier = false;
};

using Addresses = std::unordered_map<const Variable *, uint64_t>;

inline uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// The offset of each of a kernel's parameters, and then their end.
std::vector<uint64_t> layOutParameters(const Function &entry);

/// `globals` has the address of each variable in global and constant memory.
Kernel decodeKernel(const Module &module, const Function &entry, const Addresses &globals);

} // namespace gpusim

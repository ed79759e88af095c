/// The calling convention of kernels for the CPU. It is part of the ABI; see Abi.h before changing
/// it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rushlight {

/// What each entry of `Launch::configuration` holds.
struct CpuConfiguration {
  enum Entry {
    /// Roughly the cycles that all items take, which decides how many threads are worth waking.
    Cycles,
    /// Roughly what each call of the kernel adds, which decides how finely items are divided.
    SetupCycles,
    /// The memory that each thread needs for itself.
    ScratchBytes,
    Size
  };
};

/// What a kernel leaves between the calls that one thread makes in one launch. They also share
/// their scratch memory.
struct alignas(64) KernelNotes {
  /// If data has broken a guard: an index into the launch's faults, and the offending value. The
  /// kernel has gone on with a harmless one.
  int64_t fault = -1, faultValue = 0;
  /// Which block of an operand is in scratch memory, as the kernel counts them.
  int64_t keptBlock = -1;
};

/// Computes the work items in [begin, end). `arguments` holds the launch's pointers and then its
/// integers. The results do not depend on how the items are divided among calls.
using Kernel = void (*)(const int64_t *arguments, int64_t begin, int64_t end, std::byte *scratch,
                        KernelNotes *notes);

} // namespace rushlight

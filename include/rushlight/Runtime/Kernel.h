/// The calling convention of generated kernels.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rushlight {

/// What a kernel reports when data breaks a guard. It then goes on with a harmless value.
struct Fault {
  /// An index into the launch's faults, or -1.
  int64_t number = -1;
  int64_t value = 0;
};

/// Computes the work items in [begin, end). `arguments` holds the launch's pointers and then its
/// integers. The results do not depend on how the items are divided among calls.
using Kernel = void (*)(const int64_t *arguments, int64_t begin, int64_t end, std::byte *scratch,
                        Fault *fault);

} // namespace rushlight

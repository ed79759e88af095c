#include "Gpu.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen::ptx;

namespace {
struct Architecture {
  int64_t number, multiprocessors;
};
} // namespace

/// In order. A driver assembles the PTX of one for any later one. The templates use nothing newer,
/// and from `sm_100` on LLVM cannot select some operations on pairs of words.
static constexpr Architecture architectures[] = {{80, 108}, {86, 84}, {89, 142}, {90, 132}};

Gpu Gpu::get(const std::string &name, bool allowsTf32) {
  llvm::StringRef digits = name;
  uint16_t number = 0;
  if (!digits.consume_front("sm_") || digits.getAsInteger(10, number))
    fail("unknown GPU '{}'. Name its architecture, as in sm_80 or sm_90", name);
  for (const Architecture &known : llvm::reverse(architectures))
    if (known.number <= number)
      return {format("sm_{}", known.number), known.number, known.multiprocessors, allowsTf32};
  fail("the GPU '{}' is too old: Rushlight needs sm_80 or later", name);
}

#include "Gpu.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen::ptx;

namespace {
struct Architecture {
  int64_t number, ptxVersion, multiprocessors;
};
} // namespace

/// In order. A driver assembles the PTX of one for any later one.
static constexpr Architecture architectures[] = {{80, 80, 108}, {86, 80, 84},   {89, 80, 142},
                                                 {90, 80, 132}, {100, 86, 148}, {120, 87, 188}};

Gpu Gpu::get(const std::string &name, bool allowsTf32) {
  llvm::StringRef digits = name;
  uint16_t number = 0;
  if (!digits.consume_front("sm_") || digits.getAsInteger(10, number))
    fail("unknown GPU '{}'. Name its architecture, as in sm_80 or sm_90", name);
  for (const Architecture &known : llvm::reverse(architectures))
    if (known.number <= number)
      return {format("sm_{}", known.number), known.number, known.ptxVersion, known.multiprocessors,
              allowsTf32};
  fail("the GPU '{}' is too old: Rushlight needs sm_80 or later", name);
}

#include "../../lib/Formats/Readers.h"
#include "Fuzzing.h"

using namespace rushlight;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) try {
  for (const StoredTensor &tensor : READ_TENSORS(test::makeFile({data, size})))
    if (tensor.obstacle.empty())
      test::loadWhole(tensor);
  return 0;
} catch (const Error &) {
  return 0;
}

#include "Fuzzing.h"
#include "rushlight/Formats/ProgramFile.h"

#include <zlib.h>

#include <cstring>

using namespace rushlight;

/// Otherwise nearly every input would fail at the manifest's checksum.
static void mendChecksum(std::string &bytes) {
  constexpr size_t checksumOffset = 12, lengthOffset = 16, manifestOffset = 24;
  if (bytes.size() < manifestOffset)
    return;
  uint64_t length = 0;
  std::memcpy(&length, &bytes[lengthOffset], sizeof(length));
  std::string_view manifest = std::string_view(bytes).substr(manifestOffset, length);
  uint32_t sum = crc32_z(0, reinterpret_cast<const Bytef *>(manifest.data()), manifest.size());
  std::memcpy(&bytes[checksumOffset], &sum, sizeof(sum));
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) try {
  std::string bytes(data, size);
  mendChecksum(bytes);
  for (const EmbeddedWeight &weight : readRushFile(test::makeFile(bytes)).weights)
    test::loadWhole(weight.tensor);
  return 0;
} catch (const Error &) {
  return 0;
}

/// What the fuzzers of files share. An Error is a right answer; any other ending is a finding.
#pragma once

#include "rushlight/Formats/TensorFile.h"
#include "rushlight/Support/Descriptor.h"

#include <sys/mman.h>

namespace rushlight::test {

inline InputFile makeFile(std::string_view bytes) {
  Descriptor memory(memfd_create("fuzzed", 0));
  if (!memory.write(bytes))
    std::abort();
  return InputFile(format("/proc/self/fd/{}", memory.get()));
}

/// Reads every byte, so that a buffer that is too small shows.
inline void loadWhole(const StoredTensor &stored) {
  // A few bytes may rightly stand for gigabytes, which would only slow the search.
  constexpr int64_t maxBytes = 1 << 20;
  if (stored.byteCount > maxBytes)
    return;
  HostTensor tensor = stored.load(stored.type.value_or(HostType{DType::U8, {stored.byteCount}}));
  volatile std::byte sink{};
  for (int64_t offset = 0, end = tensor.type.getByteCount(); offset < end; ++offset)
    sink = sink ^ tensor.data.get()[offset];
}

} // namespace rushlight::test

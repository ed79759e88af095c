#pragma once

#include "rushlight/Runtime/Memory.h"

namespace rushlight {

/// Takes a buffer that is never written again. If it is too small for huge pages of its own, it is
/// copied to some that it shares with others. A small model's weights would otherwise miss the TLB
/// every 4 KiB.
Buffer moveToHugePages(Buffer buffer, int64_t bytes);

} // namespace rushlight

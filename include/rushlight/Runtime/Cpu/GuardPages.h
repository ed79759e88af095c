/// For testing kernels: with RUSHLIGHT_GUARD_PAGES set to `before` or `after`, every buffer that a
/// kernel sees touches a forbidden page on that side, so that a stray access stops the process.
#pragma once

#include "rushlight/Runtime/Memory.h"

namespace rushlight {

enum class GuardSide { None, Before, After };

/// Throws Error if the variable has another value.
GuardSide getGuardSide();

/// Uninitialised memory between two forbidden pages. It is aligned only as far as `bytes` is.
Buffer allocateGuarded(int64_t bytes, GuardSide side);

} // namespace rushlight

/// Turns exceptions into the values that the C API returns.
#pragma once

#include "rushlight/Support/Error.h"
#include "rushlight/rushlight.h"

namespace rushlight::capi {

template <typename... Values>
void require(bool condition, fmt::format_string<const Values &...> pattern,
             const Values &...values) {
  if (!condition)
    fail(ErrorKind::Usage, pattern, values...);
}

/// Requires that an exception is being handled. An error whose kind implies no code gets `usual`.
RushlightError *wrapCurrentException(RushlightErrorCode usual) noexcept;

} // namespace rushlight::capi

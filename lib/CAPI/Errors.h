/// Turns exceptions into the values that the C API returns.
#pragma once

#include "rushlight/Support/Error.h"
#include "rushlight/rushlight.h"

namespace rushlight::capi {

/// An error whose code does not follow from the step in which it arises.
class CodedError : public Error {
public:
  CodedError(RushlightErrorCode code, const std::string &message) : Error(message), code(code) {}

  RushlightErrorCode code;
};

template <typename... Values>
void require(bool condition, fmt::format_string<const Values &...> pattern,
             const Values &...values) {
  if (!condition)
    throw CodedError(RushlightInvalidArgument, format(pattern, values...));
}

/// Requires that an exception is being handled. A plain Error gets the code `usual`.
RushlightError *wrapCurrentException(RushlightErrorCode usual) noexcept;

} // namespace rushlight::capi

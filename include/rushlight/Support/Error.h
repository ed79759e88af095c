#pragma once

#include "rushlight/Support/Format.h"

#include <stdexcept>

namespace rushlight {

/// A fault in a program or its data, worded for the user. LLVM is built without exceptions, so
/// code that MLIR calls (passes, parsers, walks) must catch it before returning.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

template <typename... Values>
[[noreturn]] void fail(std::string_view pattern, const Values &...values) {
  throw Error(format(pattern, values...));
}

[[noreturn]] void failInternally(const char *condition, const char *file, int line);

} // namespace rushlight

/// Checks an invariant of Rushlight itself, in every build. Bad input is reported with `fail`.
#define RUSHLIGHT_ASSERT(condition)                                                                \
  ((condition) ? void() : ::rushlight::failInternally(#condition, __FILE_NAME__, __LINE__))

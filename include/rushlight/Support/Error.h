#pragma once

#include "rushlight/Support/Format.h"

#include <stdexcept>

namespace rushlight {

/// What a caller may act on. The wording of a message is for people, and free to change.
enum class ErrorKind : uint8_t {
  /// A fault in a program, a file or data that has no kind of its own.
  Other,
  /// A mistake in a command line, or in the arguments of a function of an API.
  Usage,
  OutOfMemory,
  /// A check failed while the program ran, as for an index that is out of range.
  Fault,
  /// The program may do this, but Rushlight cannot.
  Unsupported,
  /// The program has no function of the given name.
  UnknownFunction,
  /// No function was named, and none is the default.
  NoDefaultFunction,
  /// The program declares no type for an input, and none was given.
  UntypedInput,
  /// An argument that the program writes shares memory with another.
  AliasedArguments,
  /// A bug in Rushlight.
  Internal,
};

/// A fault in a program or its data, worded for the user. LLVM is built without exceptions, so
/// code that MLIR calls (passes, parsers, walks) must catch it before returning.
class Error : public std::runtime_error {
public:
  explicit Error(const std::string &message) : Error(ErrorKind::Other, message) {}
  Error(ErrorKind kind, const std::string &message) : std::runtime_error(message), kind(kind) {}

  ErrorKind kind;
};

[[noreturn]] void throwError(ErrorKind kind, fmt::string_view pattern, fmt::format_args values);

template <typename... Values>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Values &...> pattern,
                       const Values &...values) {
  throwError(kind, pattern, fmt::make_format_args(values...));
}

template <typename... Values>
[[noreturn]] void fail(fmt::format_string<const Values &...> pattern, const Values &...values) {
  fail(ErrorKind::Other, pattern, values...);
}

[[noreturn]] void failInternally(const char *condition, const char *file, int line);

} // namespace rushlight

/// Checks an invariant of Rushlight itself, in every build. Bad input is reported with `fail`.
#define RUSHLIGHT_ASSERT(condition)                                                                \
  ((condition) ? void() : ::rushlight::failInternally(#condition, __FILE_NAME__, __LINE__))

#include "rushlight/Support/Error.h"

void rushlight::throwError(ErrorKind kind, fmt::string_view pattern, fmt::format_args values) {
  throw Error(kind, fmt::vformat(pattern, values));
}

void rushlight::failInternally(const char *condition, const char *file, int line) {
  fail(ErrorKind::Internal,
       "internal error: '{}' does not hold at {}:{}. This is a bug in Rushlight; please report it",
       condition, file, line);
}

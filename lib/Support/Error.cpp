#include "rushlight/Support/Error.h"

void rushlight::failInternally(const char *condition, const char *file, int line) {
  fail("internal error: '{}' does not hold at {}:{}. This is a bug in Rushlight; please report it",
       condition, file, line);
}

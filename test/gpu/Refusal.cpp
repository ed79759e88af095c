#include "Refusal.h"

void gpusim::throwRefusal(CUresult code, int lane, fmt::string_view pattern,
                          fmt::format_args values) {
  throw Refusal(code, fmt::vformat(pattern, values), lane);
}

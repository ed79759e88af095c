#pragma once

#include "Rules.h"

namespace rushlight::trace {

/// The branches and loops of `scf`. No loop is unrolled, as whoever wrote one chose not to.
void addScfRules(Rules &rules);

} // namespace rushlight::trace

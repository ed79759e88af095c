#pragma once

#include "Machine/Warp.h"

namespace gpusim {

/// Checks a read for races, and counts it.
void noteRead(Warp &warp, const Instruction &instruction, const Request &request, AccessKind kind);

} // namespace gpusim

/// A plan as bytes, which only a release with the same `Release::abi` can read back.
#pragma once

#include "rushlight/Runtime/Plan.h"

namespace rushlight {

std::string encodePlan(const Plan &plan);

/// Throws Error if the bytes end too early or too late.
Plan decodePlan(std::string_view bytes);

} // namespace rushlight

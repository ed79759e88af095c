/// Attributes with which an export tells a later trace what the first one knew.
#pragma once

namespace rushlight {

/// On a loop of which no trip is to be unrolled.
constexpr const char *rolledAttrName = "rushlight.rolled";

/// On a traced module whose program sets the random state itself, with `aten.manual_seed`.
constexpr const char *seedsItselfAttrName = "rushlight.seeds_itself";

/// On the `ml_program.global` that holds that state, if it is for the caller to seed.
constexpr const char *randomAttrName = "rushlight.random";

} // namespace rushlight

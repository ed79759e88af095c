#pragma once

#include "rushlight/Runtime/Requirements.h"

namespace rushlight {

/// Linux lets a process use this one only after it has asked, which enlarges its signal frames.
constexpr const char *matrixUnitFeature = "amx-bf16";

/// Whether this is an instruction set that a compiler may choose by itself, and so must be checked.
bool isCheckedFeature(std::string_view architecture, std::string_view name);

/// This machine's architecture, and the checked features that it has.
const Requirements &describeHost();

/// Why this machine cannot run the code, as in "lacks avx2". Empty if it can, and then the
/// process has any permission that the code needs.
std::string findShortfall(const Requirements &needs);

} // namespace rushlight

#pragma once

#include "rushlight/Codegen/Target.h"
#include "rushlight/Runtime/Files/ProgramFile.h"

namespace rushlight {

CpuNeeds getNeeds(const codegen::Target &target);

/// What this machine lacks, as in "lacks avx512f". Empty if it can run the code.
std::string findShortfall(const CpuNeeds &needs);

} // namespace rushlight

#pragma once

#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"

namespace rushlight {

CpuNeeds getNeeds(const codegen::Target &target);

} // namespace rushlight

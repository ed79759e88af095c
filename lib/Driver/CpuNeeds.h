#pragma once

#include "rushlight/Codegen/Target.h"
#include "rushlight/Runtime/CpuFeatures.h"

namespace rushlight {

CpuNeeds getNeeds(const codegen::Target &target);

} // namespace rushlight

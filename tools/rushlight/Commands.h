#pragma once

#include "CommandLine.h"
#include "Console.h"
#include "rushlight/Ranks/Ranks.h"

namespace rushlight::tool {

/// Carries out the command. Throws Error.
ExitStatus execute(const Options &options, Ranks *ranks);

ExitStatus compile(const Options &options);

} // namespace rushlight::tool

#pragma once

#include "CommandLine.h"
#include "Console.h"

namespace rushlight::tool {

/// Carries out the command. Throws Error.
ExitStatus execute(const Options &options);

ExitStatus compile(const Options &options);

} // namespace rushlight::tool

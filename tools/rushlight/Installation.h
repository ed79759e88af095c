/// The parts of Rushlight that lie beside the executable.
#pragma once

#include "rushlight/Shared/CompilerLibrary.h"

#include <filesystem>

namespace rushlight::tool {

/// The folder that holds `bin/` and `lib/`.
std::filesystem::path findPrefix();

/// The first call loads it, which costs more memory than a small program does. Throws Error.
const CompilerLibrary &getCompiler();

} // namespace rushlight::tool

/// The `.pt2` files of `torch.export.save`, which the Python package converts.
#pragma once

#include "rushlight/Formats/ProgramFile.h"

namespace rushlight::tool {

bool isExportedProgram(const std::string &path);

/// Gives its Torch-dialect text, with its weights inside. Throws Error.
ProgramFile openExportedProgram(const std::string &path);

} // namespace rushlight::tool

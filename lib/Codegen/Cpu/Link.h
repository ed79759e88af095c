#pragma once

#include <string>
#include <vector>

namespace rushlight::codegen {

/// Links ELF objects for `triple` into a shared library that needs libm. Throws Error.
std::string linkLibrary(const std::vector<std::string> &objects, const std::string &triple);

} // namespace rushlight::codegen

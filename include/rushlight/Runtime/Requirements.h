#pragma once

#include <string>
#include <vector>

namespace rushlight {

/// What a machine must have to run some code, by LLVM's names.
struct Requirements {
  std::string architecture;
  std::vector<std::string> features;
};

} // namespace rushlight

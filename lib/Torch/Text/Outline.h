#pragma once

#include "Items.h"

#include <string>

namespace rushlight::torch {

struct FoundProgram {
  /// In order, with the aliases and resources that it uses. At most one of them is not closed, and
  /// it is not an alias.
  std::vector<Item> items;
  /// Says which program was taken, if the file has several and none was asked for.
  std::string remark;
};

/// Finds program `number` of a file, from 1, or for 0 the first in the Torch dialect. Throws a
/// TextError if there is no such program.
FoundProgram findProgram(llvm::StringRef file, size_t number);

} // namespace rushlight::torch

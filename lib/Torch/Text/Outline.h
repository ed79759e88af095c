#pragma once

#include "Items.h"

namespace rushlight::torch {

/// The items of the one program in a file, in order, with the aliases and resources that it uses.
/// At most one of them is not closed, and it is not an alias. Throws a TextError unless there is
/// exactly one program.
std::vector<Item> findProgram(llvm::StringRef file);

} // namespace rushlight::torch

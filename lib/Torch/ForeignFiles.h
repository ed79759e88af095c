#pragma once

#include <llvm/ADT/StringRef.h>

namespace rushlight::torch {

/// What a file is and what to do with it, if it is of a kind that people take for a program.
/// Otherwise empty.
std::string explainForeignFile(llvm::StringRef bytes);

} // namespace rushlight::torch

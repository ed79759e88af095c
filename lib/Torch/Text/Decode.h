#pragma once

#include <llvm/Support/MemoryBuffer.h>

namespace rushlight::torch {

/// Undoes what editors, terminals and web pages do to text: UTF-16, byte-order marks, other line
/// ends, colour codes and typographic spaces. Each line keeps its number.
std::unique_ptr<llvm::MemoryBuffer> decodeText(std::unique_ptr<llvm::MemoryBuffer> file);

} // namespace rushlight::torch

#pragma once

#include <llvm/Support/MemoryBuffer.h>

namespace rushlight::torch {

/// Gives a file's text as UTF-8, which it is taken to be unless it starts with the byte-order mark
/// of UTF-16. Undoes what editors, terminals and web pages do to text: other line ends, colour
/// codes and typographic spaces. Each line keeps its number. Null if the UTF-16 is invalid.
std::unique_ptr<llvm::MemoryBuffer> decodeText(std::unique_ptr<llvm::MemoryBuffer> file);

} // namespace rushlight::torch

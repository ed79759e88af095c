/// In a hex literal of i1, MLIR 22 has a bit for each element, and later releases a byte.
#pragma once

#include "Lexer.h"

namespace rushlight::torch {

/// If the lexer stands at `<"0x...">` with a byte for each bool, consumes that and gives it with a
/// bit for each.
std::optional<std::string> consumeBoolBytes(Lexer &lexer);

/// Spells the hex literals of i1 that our MLIR has printed as lists, which every release reads.
std::string spellOutBools(std::string printed);

} // namespace rushlight::torch

/// The control flow of a body, and how long its registers live.
#pragma once

#include "Ptx/Syntax.h"

namespace gpusim {

/// A range of statements. A call ends one too.
struct BasicBlock {
  size_t begin, end;
  bool fallsThrough;
};

/// The reachable blocks, with each before those that it leads to, and each loop in one piece before
/// its exits. Lanes then meet as early as they can if those that are furthest behind always run.
std::vector<BasicBlock> orderBlocks(const Body &body);

/// For each register, the one whose storage it uses, or `unusedRegister`. Most live within one
/// block, and if those share storage then a warp's registers stay in the cache.
std::vector<size_t> shareRegisters(const Body &body, const std::vector<BasicBlock> &blocks);
constexpr size_t unusedRegister = SIZE_MAX;

} // namespace gpusim

#pragma once

#include "Items.h"

namespace rushlight::torch {

/// A way to end an item that is cut off: the text to keep, and what closes all that is then open.
struct Ending {
  llvm::StringRef kept;
  std::string closers;
};

/// The last few endings of `item`, longest first. Only the parser can tell whether the last op that
/// one keeps is whole. A function that is left open gets the terminator `torch.cut_off`.
std::vector<Ending> findEndings(const Item &item);

} // namespace rushlight::torch

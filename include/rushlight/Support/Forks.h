/// What lets a forked child go on compiling and running programs.
#pragma once

#include <mutex>

namespace rushlight {

/// How many forks lie between the process that loaded Rushlight and this one.
int getForkDepth();

/// For brief work on lists that calls share. A fork waits for it, so no child finds it locked.
std::mutex &getBookkeepingMutex();
/// The same, for the nodes of symbolic integers.
std::mutex &getInterningMutex();

/// Makes a fork on another thread wait for as long as it lives. It is for work in LLVM, lld and the
/// dynamic loader, whose locks and half-made changes a child would inherit. A thread that holds one
/// of the mutexes above must not make one.
class ForkDelay {
public:
  ForkDelay();
  ~ForkDelay();
  ForkDelay(const ForkDelay &) = delete;
  ForkDelay &operator=(const ForkDelay &) = delete;
};

} // namespace rushlight

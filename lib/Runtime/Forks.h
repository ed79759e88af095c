/// What lets a forked child go on using the runtime.
#pragma once

#include <mutex>

namespace rushlight {

/// How many forks lie between the first process that asked and this one.
int getForkDepth();

/// For brief work on lists that calls share. A fork waits for it, so no child finds it locked.
std::mutex &getBookkeepingMutex();

} // namespace rushlight

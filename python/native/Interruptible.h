#pragma once

#include <atomic>
#include <functional>

namespace rushlight::python {

/// Runs `work` on another thread, without the GIL. Ctrl-C raises KeyboardInterrupt at once and sets
/// the flag, so `work` may outlast this call: it must own all that it uses, and no Python object.
void runInterruptibly(const std::function<void(const std::atomic<bool> &isCancelled)> &work);

} // namespace rushlight::python

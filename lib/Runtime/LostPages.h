/// Keeps the process alive when it touches a mapped page that its file no longer has.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace rushlight {

struct CoveredRange;

/// From now on a lost page turns all these whole pages into zeros, and sets `hasLostPages`.
CoveredRange *coverRange(std::span<std::byte> pages, std::atomic<bool> &hasLostPages);
void uncoverRange(CoveredRange *range);

/// Installs the handler of SIGBUS, or puts it back in front of one that has replaced it, as
/// Python's faulthandler does. Signals that it cannot explain go to that other handler.
void catchLostPages();

} // namespace rushlight

/// Keeps the process alive when it touches a lost page: one that was mapped from a file which has
/// since been cut short.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace rushlight {

struct CoveredRange;

/// From now on, touching a lost page among `pages` replaces all of them by zeros, and sets
/// `hasLostPages`. The range must consist of whole pages.
CoveredRange *coverRange(std::span<std::byte> pages, std::atomic<bool> &hasLostPages);
void uncoverRange(CoveredRange *range);

/// Installs the handler of SIGBUS, or puts it back in front of one that has replaced it, as
/// Python's faulthandler does. Signals that it cannot explain go to that other handler.
void catchLostPages();

} // namespace rushlight

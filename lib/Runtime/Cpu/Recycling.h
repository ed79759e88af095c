/// Memory that calls leave for later ones, so that a steady-state call touches no fresh pages. All
/// programs share it, so a process holds what its largest call needs, not the sum over programs.
#pragma once

#include "rushlight/Runtime/Device.h"

namespace rushlight {

/// Memory that only grows.
struct Workspace {
  Buffer buffer;
  int64_t bytes = -1;

  void reserve(int64_t needed);
};

/// Keeps a stream of the CPU, and so its workspaces, for a later call.
void keepIdleStream(std::unique_ptr<runtime::Stream> stream);
/// The one that was kept last, or null.
std::unique_ptr<runtime::Stream> takeIdleStream();

/// Once freed, the buffer is kept for the next request of about its size. Live and idle buffers
/// together stay near the most that was ever live at once. May fail for memory.
Buffer allocateRecycled(int64_t bytes);

/// Frees all that is idle. Buffers that are live now will not be kept either.
void releaseIdleMemory();

} // namespace rushlight

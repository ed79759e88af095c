/// Memory that calls leave for later ones, so that a steady-state call touches no fresh pages. All
/// programs share it, so a process holds what its largest call needs, not the sum over programs.
#pragma once

#include "rushlight/Runtime/Memory.h"

namespace rushlight {

/// Memory that only grows.
struct Workspace {
  Buffer buffer;
  int64_t bytes = -1;

  void reserve(int64_t needed);
};

/// What one call at a time has to itself.
struct Workspaces {
  Workspace arena, scratch;
};

/// Those that were given back last, or empty ones.
Workspaces borrowWorkspaces();
void giveBack(Workspaces workspaces);

/// Once freed, the buffer is kept for the next request of about its size. The live and the idle
/// ones together hold little more than the live ones ever have. Throws OutOfMemory.
Buffer allocateRecycled(int64_t bytes);

/// Frees all that is idle. Buffers that are live now will not be kept either.
void releaseIdleMemory();

} // namespace rushlight

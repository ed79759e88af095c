/// Finds accesses to one byte that no barrier orders, of which at least one is a write.
///
/// Blocks run one after another, and so do the warps of a block between two barriers. One clock
/// therefore tells how an earlier access is ordered against the present one.
#pragma once

#include "Machine/Lanes.h"
#include "Refusal.h"

#include <memory>
#include <vector>

namespace gpusim {

struct Request;

/// Who last wrote and read some bytes, and when.
struct AccessCell {
  uint64_t writer, reader;
};

/// The cells of a region, in pages that are made when they are first touched.
struct AccessHistory {
  struct Page {
    /// The start of the launch or block for which the page was made.
    uint64_t time = 0;
    AccessCell *cells = nullptr;
    /// The logarithm of a cell's bytes, which are those of the smallest access so far.
    int shift = 0;
  };

  std::vector<Page> pages;
};

enum class AccessKind : uint8_t {
  Plain,
  /// Volatile and atomic accesses, which do not race with one another.
  Strong,
  /// A load through the cache that writes do not update.
  NonCoherent,
  /// A `cp.async`. Nothing may touch its destination until it lands.
  InFlight,
};

class RaceDetector {
public:
  void startLaunch();
  void startBlock();
  void passBarrier();
  /// Says which warp runs from now on, until the next barrier.
  void startWarp(int firstThread);
  void passWarpBarrier();

  void read(const Request &request, AccessKind kind);
  /// The `unchanged` lanes store what is there already. Equal stores may race.
  void write(const Request &request, AccessKind kind, Mask unchanged);
  void land(const Request &request);

private:
  class CellPool {
  public:
    AccessCell *allocate(size_t count);
    void clear();

  private:
    std::vector<std::unique_ptr<AccessCell[]>> chunks;
    size_t used = 0;
  };

  /// A barrier lies between the present access and those from `block` up to `phase`. Those from
  /// there up to `warp` are of other warps, and those from there up to `now` are ordered too.
  struct Times {
    uint64_t block = 0, phase = 0, warp = 0, now = 0;

    bool isOrdered(uint64_t access) const {
      return (access == 0) | (access - block < phase - block) | (access - warp < now - warp);
    }
  };

  uint64_t tick();
  uint64_t stamp(AccessKind kind) const;
  void preparePage(AccessHistory::Page &page, bool isShared, int shift);
  /// Those of a uniform or dense request, if each value has one cell and they are in one page.
  AccessCell *findCellsInRow(const Request &request);
  template <typename Visit>
  void visitCells(const Request &request, const Visit &visit);
  void checkRead(const Request &request, int lane, uint64_t writer, AccessKind kind) const;
  uint64_t checkWrite(const Request &request, int lane, AccessCell cell, AccessKind kind,
                      bool isUnchanged) const;
  [[noreturn]] void report(const Request &request, int lane, const char *verb, uint64_t other,
                           const char *otherVerb) const;

  CellPool globalCells, sharedCells;
  uint64_t launchTime = 0;
  Times times;
  int firstThread = 0;
};

} // namespace gpusim

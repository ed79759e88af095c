/// Every choice of how a matmul runs, made before any code is emitted.
/// `rushlight-opt --rushlight-print-schedules` shows them.
#pragma once

#include "MatmulProblem.h"
#include "TileKernel.h"

namespace rushlight::codegen {

/// What multiplies the rows by a panel of columns.
enum class MatmulMethod {
  /// A `TileKernel`, on one tile after another.
  FmaTiles,
  AmxTiles,
  /// These take a few rows all at once, and compute the right operand in registers.
  DotProducts,
  BlockProducts,
};

enum class LeftAccess {
  InPlace,
  /// In place too, though it is stored by columns.
  DownColumns,
  /// A block is copied to scratch memory.
  Copied,
  /// The same, but it is read down its columns, whole vectors of rows at a time.
  Transposed,
};

enum class RightAccess {
  /// It was laid out in panels at load time.
  Packed,
  /// The same, but each panel of halves is widened into scratch memory before the tiles read it.
  Widened,
  /// Packed bytes, which are widened for `CrossedProducts` if enough tiles read them.
  Crossed,
  InPlace,
  /// Each panel is copied to scratch memory before the tiles read it.
  Copied,
  /// Each tile copies its share of the next panel as soon as it has fetched it. Rows that lie far
  /// apart share few sets of the cache, so a whole panel of them would evict itself.
  CopiedAhead,
};

/// What the tiles fetch into the second-level cache while they multiply.
enum class Prefetching {
  None,
  /// The next packed panel.
  Panel,
  /// The next packed panel, and what the tile's epilogue reads and writes.
  PanelAndResult,
  /// The cache lines of both operands and of the epilogue, by a `PrefetchList`.
  List,
};

struct MatmulSchedule {
  /// A launch takes the first of its kernel's schedules whose condition holds.
  SymBool condition = true;
  /// The matmul's rows, with what the condition tells about them.
  SymInt rows;

  MatmulMethod method = MatmulMethod::FmaTiles;
  /// Unless it is AMX that multiplies.
  MultiplyInstruction instruction;
  /// Its columns are those of a panel.
  TileShape tile{};
  /// A block of the left operand is what stays in the cache while the panels pass.
  int64_t blockRows = 0, blockDepth = 0;
  /// Unless it is 0, block products expand each element, and add up stretches of this depth just as
  /// tiles add up their blocks.
  int64_t sumDepth = 0;
  /// How many panels keep their partial sums from one block of the depth to the next. The sums pass
  /// through the cache in order, so they may exceed it. Each group copies the left operand again.
  int64_t groupPanels = 0;

  LeftAccess left = LeftAccess::InPlace;
  /// How many rows of the left operand are copied at a time. Blocks start on a multiple of it.
  int64_t leftCopyRows = 0;
  RightAccess right = RightAccess::InPlace;
  /// Whether so few rows meet a wide, row-major right operand that memory sets the speed.
  bool streamsRight = false;
  /// Whether symbolic rows, if they turn out to be one tile, read the packed panels as one stream.
  /// They then go through the whole depth of each, and fetch a short way ahead of where they read.
  bool streamsOneTile = false;
  Prefetching prefetching = Prefetching::None;
  /// Whether the epilogue of whole tiles is a `TileEpilogue`. Otherwise it reads the sums from
  /// scratch memory.
  bool hasEpilogueInRegisters = false;

  bool copiesLeft() const { return left == LeftAccess::Copied || left == LeftAccess::Transposed; }
  bool usesTiles() const {
    return method == MatmulMethod::FmaTiles || method == MatmulMethod::AmxTiles;
  }
  SymBool isOneStream() const { return streamsOneTile ? rows <= tile.rows : SymBool(false); }
  SymInt countDepthBlocks(const MatmulProblem &problem) const {
    return max(ceilDiv(problem.depth, blockDepth), 1);
  }
  SymInt countPanels(const MatmulProblem &problem) const {
    return ceilDiv(problem.columns, tile.columns);
  }
};

/// Widening in registers takes the ports of the multiply-adds. If this many tiles read a panel, a
/// widened copy costs less.
constexpr int64_t minTilesToWiden = 12;

/// One schedule, or several if the rows are symbolic and few of them have a faster method. The
/// condition of the last is true. Unless `optimize`, AMX and dot products are used only for what is
/// packed for them.
std::vector<MatmulSchedule> chooseSchedules(const MatmulProblem &problem, const Target &target,
                                            bool optimize);

Workload estimateWorkload(const MatmulProblem &problem, const MatmulSchedule &schedule,
                          const Target &target);

/// One line, as docs/debugging.md describes it.
std::string toString(const MatmulSchedule &schedule);

} // namespace rushlight::codegen

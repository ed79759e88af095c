#pragma once

#include "Driver.h"

#include <map>
#include <memory>
#include <span>
#include <vector>

namespace rushlight::cuda {

/// One launch of the driver's.
struct KernelCall {
  CUfunc_st *function;
  unsigned blocks, siblings, threads, sharedBytes;
  /// Where its parameter lies in a list of words.
  size_t firstWord, wordCount;

  bool operator==(const KernelCall &) const = default;
};

/// Launches them one by one. This and all below need the context to be current.
void launchEach(std::span<const KernelCall> calls, std::span<const int64_t> words,
                CUstream_st *stream);

/// Replays the runs of kernels that recur as CUDA graphs, in which it updates only the launches
/// whose sizes or arguments have changed. It is for one thread at a time.
class GraphCache {
public:
  GraphCache();
  ~GraphCache();

  /// `place` tells the runs of one call apart, as equal layers have the same kernels.
  void launch(size_t place, std::span<const KernelCall> calls, std::span<const int64_t> words,
              CUstream_st *stream);
  /// Only this destroys the driver's graphs.
  void clear(const Driver &driver) noexcept;

private:
  class Graph;

  /// A run that was seen only once has no graph yet.
  std::map<std::pair<size_t, std::vector<CUfunc_st *>>, std::unique_ptr<Graph>> graphs;
  size_t nodeCount = 0;
};

} // namespace rushlight::cuda

/// The calling convention of kernels for NVIDIA GPUs. It is part of the ABI; see Abi.h before
/// changing it.
///
/// A launch of the plan runs as a list of steps that share its arguments and a workspace. Its
/// configuration is a `LaunchSettings`, and then a `Step` for each, where a `Gemm` follows each
/// step of that kind. Steps without blocks are skipped, so sizes can choose among several.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

namespace rushlight::cuda {

/// Every buffer starts on such a boundary. The runtime copies an input that does not.
constexpr int64_t inputAlignment = 16;
/// That of the buffers that the runtime allocates, and of each sibling's workspace.
constexpr int64_t allocationAlignment = 256;
/// The most that every GPU from `sm_80` on gives to one block.
constexpr int64_t maxSharedBytes = 99 << 10;
/// A kernel's one parameter has at most so many words of 64 bits.
constexpr int64_t maxParameterWords = 512;

/// The first guard that data has broken, in the device's memory. A thread claims it by swapping its
/// launch's `sequence` for `none`, and then writes the rest.
struct FaultRecord {
  static constexpr int64_t none = std::numeric_limits<int64_t>::max();

  int64_t sequence = none;
  /// An index into `Launch::faults`, which lists those of each sibling in turn.
  int64_t guard = 0;
  int64_t value = 0;
};

/// A kernel's one parameter is an array of words, by value: these, then the pointers of each
/// sibling in turn, then the integers of each in turn, and then zeros.
struct ParameterHeader {
  /// The address of a `FaultRecord`, or 0 if neither this launch nor one under way has guards.
  int64_t faults;
  /// Grows from one launch with guards to the next. A kernel returns at once if the record holds a
  /// lower one.
  int64_t sequence;
  /// Uninitialised memory, of which sibling `s` has the part from `s * workspaceStride` bytes on.
  int64_t workspace, workspaceStride;
};

/// These hold SymInts in the compiler, and their values in the runtime.
template <typename Integer = int64_t>
struct LaunchSettings {
  /// The length of the kernel's parameter.
  Integer parameterWords;
  /// How many independent launches this one stands for. It is the second size of each grid.
  Integer siblings;
  /// For each sibling.
  Integer workspaceBytes;
};

enum class StepKind : int64_t {
  Kernel,
  /// Kernels that run only if cuBLAS was found, or only if it was not.
  KernelWithCublas,
  KernelWithoutCublas,
  /// A call of cuBLAS for each sibling, if it was found. It runs even after a fault, so it must
  /// write neither an argument nor a state.
  Gemm,
};

/// Grids and blocks have one axis, apart from that of the siblings. All shared memory is dynamic.
template <typename Integer = int64_t>
struct Step {
  Integer kind, blocks, threads, sharedBytes;
};

/// result[batch, rows, columns] = left[batch, rows, depth] * right[batch, depth, columns], summed
/// in f32, or in f64 for that dtype.
template <typename Integer = int64_t>
struct Gemm {
  /// Strides count elements. Of the last two, one is 1, and for the result it is the last.
  struct Matrix {
    /// The number of one of a sibling's pointers, or -1 for its workspace.
    Integer pointer;
    Integer byteOffset, dtype, batchStride, rowStride, columnStride;
  };

  Integer batch, rows, columns, depth, allowsTf32;
  Matrix left, right, result;
};

/// The PTX entry for a step of the kernel with that symbol. `ptxas` takes no dots in a name.
inline std::string getEntryName(std::string symbol, size_t step) {
  std::ranges::replace(symbol, '.', '_');
  return symbol + "_" + std::to_string(step);
}

} // namespace rushlight::cuda

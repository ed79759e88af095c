/// How a body's accesses lie in memory, and how threads are dealt out over axes to match.
#pragma once

#include "Cuda/CudaEmitter.h"

namespace rushlight::codegen::ptx {

/// The threads of a block, where nothing else decides.
constexpr int64_t usualThreads = 128;

/// About as many threads as it takes to keep the memory busy.
inline int64_t countBusyThreads(const Gpu &gpu) { return gpu.multiprocessors * 1024; }

/// The least power of two in [least, most] that covers `extent`, or else `most`.
int64_t fitPowerOfTwo(SymInt extent, int64_t least, int64_t most);

/// Some axes of a kernel, less those of extent 1. Vectors run along the last.
struct Axes {
  Axes() = default;
  Axes(llvm::ArrayRef<SymInt> allVariables, llvm::ArrayRef<SymInt> allExtents);
  static Axes getParallel(core::KernelOp kernel);
  static Axes getInner(core::KernelOp kernel);

  bool empty() const { return variables.empty(); }
  void append(SymInt variable, SymInt extent);
  /// Takes one axis out, and returns it.
  Axes remove(size_t axis);
  void moveLast(size_t axis);

  /// Of whole vectors.
  SymInt count(int64_t width = 1) const;
  /// `outer`, at the whole vector with that number.
  Point locate(CudaEmitter &emitter, SymInt number, int64_t width = 1, Point outer = Point()) const;

  Shape variables, extents;
};

/// How many accesses would be scattered if neighbouring threads took neighbours along `variable`.
int countUncoalesced(CudaEmitter &emitter, mlir::Block &body, SymInt variable);

/// Makes the last axis the one along which the fewest stores are scattered.
Axes orderForCoalescing(CudaEmitter &emitter, mlir::Block &body, Axes axes);

/// The most elements along `variable` that one instruction moves, for each access of the body.
int64_t chooseVectorWidth(CudaEmitter &emitter, mlir::Block &body, SymInt variable);
/// The same along the last axis, which the width must divide.
int64_t chooseWholeWidth(CudaEmitter &emitter, mlir::Block &body, const Axes &axes);

/// Limits the copies of a body to what compiles quickly, and fits the registers.
int64_t limitCopies(mlir::Block &body, int64_t wanted);

/// Adds a step with a thread for each of `count` items.
void forEachItem(CudaEmitter &emitter, SymInt count, const std::string &description,
                 llvm::function_ref<void(SymInt)> visit);

} // namespace rushlight::codegen::ptx

#pragma once

#include "Configuration.h"
#include "Gpu.h"
#include "Module.h"

namespace rushlight::cuda {

/// Collects a call's launches, and gives them to the driver only when it must: before a wait, to
/// reuse memory, or at the end. So a call without reads or loops is one batch, which can be
/// replayed as a graph, and has got all its memory before any kernel runs.
class CudaStream final : public runtime::Stream {
public:
  explicit CudaStream(Gpu &gpu) : gpu(gpu) {}

  /// Starts a call. An idle stream may pass to another queue.
  void begin(const Queue &callQueue);
  /// Takes more memory that the replays of a capture use.
  void keepForReplays(Buffer buffer) { captured.push_back(std::move(buffer)); }

  Buffer allocate(int64_t bytes) override;
  Buffer allocateArena(int64_t bytes) override { return reserve(arena, bytes); }
  void release(Buffer buffer) override;
  int launch(const runtime::KernelLaunch &launch) override;
  std::optional<runtime::Fault> synchronize() override;
  void submit() override;
  bool cancel() override;
  bool isCaptured() const override { return queue.isCaptured(); }

private:
  /// Memory that only grows.
  struct Reserve {
    Buffer buffer;
    int64_t bytes = -1;
  };

  struct QueuedGemm {
    GemmCall call;
    size_t kernelsBefore;
  };

  Buffer allocateRounded(int64_t bytes);
  const Buffer &reserve(Reserve &memory, int64_t bytes);
  void clearFaultRecord();

  ParameterHeader makeHeader(int64_t tag);
  /// Whether the current launch goes to cuBLAS, which it then makes ready.
  bool chooseCublas();
  void addGemms(const Gemm<> &gemm, const runtime::KernelLaunch &launch,
                const ParameterHeader &header);
  void forgetBatch();

  Gpu &gpu;
  Queue queue;
  bool usesGraphs = true, hasSubmitted = false;
  Reserve arena, workspace, cublasWorkspace;
  Buffer faultRecord;
  /// That of the next launch with guards. It is 0 while none is under way.
  int64_t nextSequence = 0;

  // The batch.
  Module *module = nullptr;
  std::vector<KernelCall> kernels;
  std::vector<int64_t> words;
  std::vector<QueuedGemm> gemms;
  std::vector<Buffer> released;
  /// Whether submitting would let go of memory.
  bool holdsDeadMemory = false;

  /// All that a capture has allocated.
  std::vector<Buffer> captured;
  Configuration configuration;
};

} // namespace rushlight::cuda

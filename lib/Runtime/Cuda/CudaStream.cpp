#include "CudaStream.h"

#include "../Registers.h"

#include <bit>
#include <cstring>
#include <utility>

using namespace rushlight;
using namespace rushlight::cuda;
using runtime::KernelLaunch;

/// A long loop is submitted in parts, so that the GPU need not wait for its end.
static constexpr size_t maxBatchKernels = 8192;
static constexpr size_t headerWords = sizeof(ParameterHeader) / sizeof(int64_t);

static bool areGraphsOn() {
  const char *variable = std::getenv("RUSHLIGHT_CUDA_GRAPHS");
  std::string_view setting = variable ? variable : "";
  if (!setting.empty() && setting != "0" && setting != "1")
    fail(ErrorKind::Usage, "RUSHLIGHT_CUDA_GRAPHS is '{}', but must be 0 or 1", setting);
  return setting != "0";
}

void CudaStream::begin(const Queue &callQueue) {
  queue = callQueue;
  usesGraphs = areGraphsOn() && !queue.isCaptured();
  hasSubmitted = false;
}

/// Rounds up by at most 3%, so that a size which grows from call to call finds its last buffer.
Buffer CudaStream::allocateRounded(int64_t bytes) {
  uint64_t step = std::max<uint64_t>(std::bit_floor(uint64_t(bytes)) / 32, 1);
  Buffer buffer = gpu.memory.allocate(
      bytes < 0 || bytes > maxSize ? bytes : int64_t((bytes + step - 1) / step * step), queue);
  if (isCaptured())
    keepForReplays(buffer);
  return buffer;
}

Buffer CudaStream::allocate(int64_t bytes) {
  if (holdsDeadMemory)
    submit();
  return allocateRounded(bytes);
}

const Buffer &CudaStream::reserve(Reserve &memory, int64_t bytes) {
  if (bytes > memory.bytes || bytes < 0) {
    if (!kernels.empty() || !gemms.empty())
      released.push_back(memory.buffer);
    memory = {};
    memory = {allocateRounded(bytes), bytes};
  }
  return memory.buffer;
}

void CudaStream::release(Buffer buffer) {
  // What was submitted runs before any later use of the memory.
  if (kernels.empty() && gemms.empty())
    return;
  holdsDeadMemory |= buffer.use_count() == 1;
  released.push_back(std::move(buffer));
}

void CudaStream::clearFaultRecord() {
  FaultRecord clean;
  gpu.copyToDevice(faultRecord.get(), reinterpret_cast<const std::byte *>(&clean), sizeof(clean),
                   queue);
}

ParameterHeader CudaStream::makeHeader(int64_t tag) {
  ParameterHeader header{.sequence = nextSequence};
  if (tag >= 0) {
    if (!faultRecord) {
      faultRecord = allocateRounded(sizeof(FaultRecord));
      clearFaultRecord();
    }
    header.sequence = tag;
    nextSequence = tag + 1;
  }
  if (nextSequence > 0)
    header.faults = toAddress(faultRecord.get());
  if (auto [parameterWords, siblings, bytes] = configuration.settings; bytes > 0) {
    header.workspaceStride =
        multiplySizes((bytes - 1) / allocationAlignment + 1, allocationAlignment);
    header.workspace =
        toAddress(reserve(workspace, multiplySizes(header.workspaceStride, siblings)).get());
  }
  return header;
}

bool CudaStream::chooseCublas() {
  bool hasChoice = false;
  for (const auto &step : configuration.steps) {
    hasChoice |= StepKind(step.kind) != StepKind::Kernel;
    if (StepKind(step.kind) == StepKind::Gemm && !translateGemm(step.gemm))
      return false;
  }
  const CublasLibrary *library = hasChoice ? findCublas() : nullptr;
  if (library && !cublasWorkspace.buffer) {
    if (Context::Turn turn(gpu.context, queue); !gpu.cublas)
      gpu.cublas.emplace(*library);
    // These are the sizes that NVIDIA recommends.
    reserve(cublasWorkspace, gpu.capability >= 90 ? 32 << 20 : 4 << 20);
  }
  return library != nullptr;
}

void CudaStream::addGemms(const Gemm<> &gemm, const KernelLaunch &launch,
                          const ParameterHeader &header) {
  GemmCall call = *translateGemm(gemm);
  int64_t siblings = configuration.settings.siblings;
  int64_t pointerCount = int64_t(launch.pointerCount) / siblings;
  for (int64_t sibling = 0; sibling < siblings; ++sibling) {
    auto locate = [&](const Gemm<>::Matrix &matrix) {
      RUSHLIGHT_ASSERT(matrix.pointer < pointerCount);
      int64_t start = matrix.pointer < 0
                          ? header.workspace + sibling * header.workspaceStride
                          : launch.arguments[sibling * pointerCount + matrix.pointer];
      return reinterpret_cast<void *>(start + matrix.byteOffset);
    };
    call.a.start = locate(gemm.right);
    call.b.start = locate(gemm.left);
    call.c.start = locate(gemm.result);
    gemms.push_back({call, kernels.size()});
  }
}

int CudaStream::launch(const KernelLaunch &launch) {
  if (kernels.size() + gemms.size() >= maxBatchKernels && !isCaptured())
    submit();
  auto &kernel = *static_cast<Module::Kernel *>(launch.kernel);
  module = &kernel.module;
  configuration.read(launch.configuration);
  auto [wordCount, siblings, workspaceBytes] = configuration.settings;
  RUSHLIGHT_ASSERT(int64_t(headerWords + launch.arguments.size()) <= wordCount);
  ParameterHeader header = makeHeader(launch.tag);
  bool usesCublas = chooseCublas();

  size_t firstWord = words.size();
  words.resize(firstWord + wordCount);
  std::memcpy(&words[firstWord], &header, sizeof(header));
  std::ranges::copy(launch.arguments, words.data() + firstWord + headerWords);
  for (const auto &step : configuration.steps) {
    auto kind = StepKind(step.kind);
    if (kind != StepKind::Kernel && usesCublas == (kind == StepKind::KernelWithoutCublas))
      continue;
    if (kind == StepKind::Gemm)
      addGemms(step.gemm, launch, header);
    else
      kernels.push_back({kernel.prepare(step.number, int(step.sharedBytes)), unsigned(step.blocks),
                         unsigned(siblings), unsigned(step.threads), unsigned(step.sharedBytes),
                         firstWord, size_t(wordCount)});
  }
  return 1;
}

void CudaStream::forgetBatch() {
  kernels.clear();
  words.clear();
  gemms.clear();
  released.clear();
  holdsDeadMemory = false;
}

void CudaStream::submit() {
  if (kernels.empty() && gemms.empty())
    return forgetBatch();
  // What follows a read depends on data, so it seldom recurs with the same arguments.
  bool mayReplay = !std::exchange(hasSubmitted, true) && usesGraphs;
  try {
    Context::Turn turn(gpu.context, queue);
    // cuBLAS chooses its own kernels, so its calls lie between the graphs.
    for (size_t place = 0, start = 0; place <= gemms.size(); ++place) {
      size_t end = place < gemms.size() ? gemms[place].kernelsBefore : kernels.size();
      std::span run(kernels.data() + start, end - start);
      mayReplay ? module->graphs.launch(place, run, words, queue.stream)
                : launchEach(run, words, queue.stream);
      if (place < gemms.size())
        gpu.cublas->run(gemms[place].call, queue.stream, cublasWorkspace.buffer.get(),
                        cublasWorkspace.bytes);
      start = end;
    }
  } catch (...) {
    // No kernel may run twice.
    forgetBatch();
    throw;
  }
  forgetBatch();
}

bool CudaStream::cancel() {
  if (hasSubmitted)
    return false;
  forgetBatch();
  nextSequence = 0;
  return true;
}

std::optional<runtime::Fault> CudaStream::synchronize() {
  submit();
  if (std::exchange(nextSequence, 0) == 0) {
    gpu.wait(queue);
    return std::nullopt;
  }
  FaultRecord record;
  gpu.copyToHost(reinterpret_cast<std::byte *>(&record), faultRecord.get(), sizeof(record), queue);
  if (record.sequence == FaultRecord::none)
    return std::nullopt;
  clearFaultRecord();
  return runtime::Fault{record.sequence, record.guard, record.value};
}

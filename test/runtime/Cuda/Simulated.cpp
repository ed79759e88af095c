#include "Simulated.h"

#include <nlohmann/json.hpp>

#include <dlfcn.h>

using namespace rushlight;
using namespace rushlight::test;

extern "C" const char *gpuSimReadCounters();
extern "C" void gpuSimResetCounters();
extern "C" const char *gpuSimTakeRefusals();

InContext::InContext(int index) {
  EXPECT_CUDA(cuDevicePrimaryCtxRetain(&context, index));
  EXPECT_CUDA(cuCtxPushCurrent(context));
}

InContext::~InContext() { EXPECT_CUDA(cuCtxPopCurrent(nullptr)); }

Simulated::Simulated() {
  setenv("GPU_SIM_ARCH", "80,90", 1);
  setenv("GPU_SIM_MEMORY", std::to_string(simulatedBytes).c_str(), 1);
  // The runtime then finds it as it finds PyTorch's.
  EXPECT_TRUE(dlopen(CUBLAS_FILE, RTLD_NOW));
  device = cuda::openDevice(0);
  resetCounts();
}

Simulated::~Simulated() {
  device->wait();
  for (CUstream stream : streams)
    EXPECT_CUDA(cuStreamDestroy(stream));
  // This frees all that is idle, even if it was lent.
  cuda::getFreeMemory(device->id.index);
  CUcontext current = nullptr;
  EXPECT_CUDA(cuCtxGetCurrent(&current));
  EXPECT_EQ(current, nullptr);
  EXPECT_STREQ(gpuSimTakeRefusals(), "");
}

int64_t Simulated::count(const char *event) {
  return nlohmann::json::parse(gpuSimReadCounters()).at("events").value(event, int64_t(0));
}

void Simulated::resetCounts() { gpuSimResetCounters(); }

void Simulated::expectRefusals() { EXPECT_STRNE(gpuSimTakeRefusals(), ""); }

void Simulated::copyAsCaller(const void *target, const void *source, size_t bytes,
                             CUstream stream) {
  InContext context;
  EXPECT_CUDA(cuMemcpyDtoDAsync(CUdeviceptr(target), CUdeviceptr(source), bytes, stream));
}

CUstream Simulated::makeStream(int index) {
  InContext context(index);
  EXPECT_CUDA(cuStreamCreate(&streams.emplace_back(), CU_STREAM_NON_BLOCKING));
  return streams.back();
}

/// What the tests on the stand-in driver share. It has two GPUs.
#pragma once

#include "../Testing.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"

#include <cuda.h>

#define EXPECT_CUDA(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace rushlight::test {

using Floats = std::vector<float>;

constexpr int64_t simulatedBytes = 256 << 20;

/// Sets a variable of the environment while it lives.
class Setting {
public:
  Setting(const char *name, const char *value) : name(name) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name); }

private:
  const char *name;
};

/// Makes a GPU's primary context current while it lives.
struct InContext {
  explicit InContext(int index = 0);
  ~InContext();

  CUcontext context = nullptr;
};

/// Records what `action` gives to the stream.
class Capture {
public:
  template <typename Action>
  Capture(CUstream stream, Action action) : stream(stream) {
    EXPECT_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    action();
    EXPECT_CUDA(cuStreamEndCapture(stream, &graph));
    InContext context;
    EXPECT_CUDA(cuGraphInstantiate(&executable, graph, 0));
  }
  ~Capture() {
    EXPECT_CUDA(cuGraphExecDestroy(executable));
    EXPECT_CUDA(cuGraphDestroy(graph));
  }

  void replay() const {
    InContext context;
    EXPECT_CUDA(cuGraphLaunch(executable, stream));
    EXPECT_CUDA(cuStreamSynchronize(stream));
  }

private:
  CUstream stream;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
};

/// A test fails if the stand-in refuses anything, or if a context is left current.
class Simulated : public testing::Test {
protected:
  Simulated();
  ~Simulated() override;

  /// One of the stand-in's counts, such as `graph_launches`, since the last reset.
  static int64_t count(const char *event);
  static void resetCounts();
  /// Lets the test pass although the stand-in has refused something by now.
  static void expectRefusals();
  /// Work on GPU 0 of which the runtime knows nothing.
  static void copyAsCaller(const void *target, const void *source, size_t bytes, CUstream stream);
  /// One that does not wait for the default stream. It lasts as long as the test.
  CUstream makeStream(int index = 0);

  template <typename T>
  runtime::DeviceTensor upload(const HostType &type, const std::vector<T> &elements) const {
    return {type, device->upload(makeTensor(type, elements)), device->id};
  }
  runtime::DeviceTensor upload(const Floats &elements) const {
    return upload({DType::F32, {int64_t(elements.size())}}, elements);
  }
  template <typename T = float>
  std::vector<T> download(const runtime::DeviceTensor &tensor) const {
    return toVector<T>(device->download(tensor.type, tensor.data));
  }

  std::shared_ptr<runtime::Device> device;

private:
  std::vector<CUstream> streams;
};

} // namespace rushlight::test

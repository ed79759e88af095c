/// The C API on a GPU, through the shared library.
#include "../ApiTesting.h"
#include "Simulated.h"

using namespace rushlight;
using namespace rushlight::test;

namespace {
class GpuApi : public Simulated {
protected:
  GpuApi() {
    EXPECT_TRUE(ends(rushlightProgramLoad(PROGRAM_FOLDER "/server.rush", &program)));
    Array<float> weight{{64, 96}, Floats(64 * 96, 1)};
    DLTensor tensor = weight.lend();
    EXPECT_TRUE(ends(rushlightProgramAddWeight(program, "weight", nullptr, &tensor)));
  }
  ~GpuApi() override { rushlightProgramDestroy(program); }

  /// The vector, as if it were at that place of a GPU.
  DLTensor lend(const runtime::DeviceTensor &placed) {
    DLTensor tensor = vector.lend();
    tensor.data = placed.data.get();
    tensor.device = {kDLCUDA, placed.device.index};
    return tensor;
  }

  RushlightError *callOnStream(DLTensor input, CUstream stream = nullptr) {
    return rushlightProgramCallOnStream(program, "outer", stream, &input, 1, &result, 1);
  }

  RushlightProgram *program = nullptr;
  DLManagedTensor *result = nullptr;
  Array<float> vector{{2}, {2, 3}};
  const Array<float> outer{{2, 2}, {4, 6, 6, 9}};
};
} // namespace

TEST_F(GpuApi, CopiesTensorsOfTheHost) {
  EXPECT_STREQ(rushlightProgramGetGpuArchitecture(program), "sm_80");
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  DLTensor input = vector.lend();
  ASSERT_TRUE(ends(rushlightProgramCall(program, "outer", &input, 1, &result, 1)));
  EXPECT_EQ(result->dl_tensor.device.device_type, kDLCPU);
  EXPECT_EQ(Array<float>::take(result), outer);
  EXPECT_GT(count("direct_launches"), 0);
}

TEST_F(GpuApi, RunsOnTheCallersStreamAndGpu) {
  ASSERT_TRUE(ends(rushlightProgramSetGpu(program, 1)));
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  device = cuda::openDevice(1);
  runtime::DeviceTensor input = upload(vector.elements);
  device->wait();
  CUstream stream = makeStream(1);
  ASSERT_TRUE(ends(callOnStream(lend(input), stream)));
  EXPECT_EQ(result->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_EQ(result->dl_tensor.device.device_id, 1);
  InContext context(1);
  Floats elements(4);
  EXPECT_CUDA(cuMemcpyDtoHAsync(elements.data(), CUdeviceptr(result->dl_tensor.data), 16, stream));
  EXPECT_CUDA(cuStreamSynchronize(stream));
  EXPECT_EQ(elements, outer.elements);
  result->deleter(result);
}

TEST_F(GpuApi, AResultMayBeFreedWhileItsStreamReadsIt) {
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  runtime::DeviceTensor input = upload(vector.elements), kept = upload(Floats(4));
  device->wait();
  CUstream stream = makeStream();
  ASSERT_TRUE(ends(callOnStream(lend(input), stream)));
  copyAsCaller(kept.data.get(), result->dl_tensor.data, 16, stream);
  result->deleter(result);
  rushlightProgramDestroy(std::exchange(program, nullptr));
  EXPECT_CUDA(cuStreamSynchronize(stream));
  EXPECT_EQ(download(kept), outer.elements);
}

TEST_F(GpuApi, ASeedHasArrivedBeforeTheNextReplay) {
  rushlightProgramDestroy(program);
  ASSERT_TRUE(ends(rushlightProgramLoad(PROGRAM_FOLDER "/dice.rush", &program)));
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  CUstream stream = makeStream();
  Capture capture(stream, [&] {
    EXPECT_TRUE(
        ends(rushlightProgramCallOnStream(program, "roll", stream, nullptr, 0, &result, 1)));
  });
  auto roll = [&] {
    EXPECT_TRUE(ends(rushlightProgramSetSeed(program, 7)));
    capture.replay();
    Buffer data(Buffer(), static_cast<std::byte *>(result->dl_tensor.data));
    return download({{DType::F32, {4}}, data});
  };
  Floats first = roll();
  EXPECT_EQ(roll(), first);
  result->deleter(result);
}

TEST_F(GpuApi, RefusesWhatIsInTheWrongPlace) {
  EXPECT_TRUE(
      ends(rushlightProgramSetGpu(program, 2), RushlightIncompatible, "there is no cuda:2"));
  ASSERT_TRUE(ends(rushlightProgramPrepare(program, 1)));
  EXPECT_TRUE(
      ends(rushlightProgramSetGpu(program, 1), RushlightInvalidArgument, "prepared already"));
  runtime::DeviceTensor placed = upload(Floats(4));
  DLTensor input = lend(placed), elsewhere = input, strided = input;
  elsewhere.device.device_id = 1;
  int64_t stride = 2;
  strided.strides = &stride;
  resetCounts();
  auto isRefused = [](RushlightError *error, const char *text) {
    return ends(error, RushlightInvalidArgument, text);
  };
  EXPECT_TRUE(isRefused(callOnStream(vector.lend()), "is on cpu, but 'outer' takes it on cuda:0"));
  EXPECT_TRUE(isRefused(callOnStream(elsewhere), "input 0 is on cuda:1"));
  EXPECT_TRUE(
      isRefused(callOnStream(strided), "input 0 of 'outer' is on cuda:0, where it must be dense"));
  EXPECT_TRUE(isRefused(callOnStream(input, makeStream(1)), "the stream is not one of cuda:0"));
  EXPECT_TRUE(isRefused(rushlightProgramCall(program, "outer", &input, 1, &result, 1),
                        "is on cuda:0, but this call takes tensors on the CPU"));
  EXPECT_EQ(count("direct_launches"), 0);
}

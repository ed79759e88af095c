/// Launches of kernels that are written by hand, and so pin the calling convention of Kernel.h.
#include "Simulated.h"
#include "rushlight/Runtime/Cuda/Kernel.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::runtime;
using namespace rushlight::test;
using cuda::StepKind;
using Words = std::vector<int64_t>;

static constexpr int64_t parameterWords = 16, lanes = 32;

/// An entry for one warp. Each sibling has two pointers and an integer. The body finds the
/// addresses of its lane's float in `%in`, `%out` and `%own`, which is in the workspace.
static std::string makeEntry(std::string_view name, std::string_view body) {
  return format(R"(
.visible .entry {}(.param .align 8 .b8 words[128]) {{
  .reg .b64 %words, %sibling, %count, %lane, %place, %in, %out, %own, %stride, %integer;
  .reg .b32 %r, %shared;
  .reg .f32 %x, %y;
  mov.u32 %r, %ctaid.y;
  cvt.u64.u32 %sibling, %r;
  mov.u32 %r, %nctaid.y;
  cvt.u64.u32 %count, %r;
  mov.u32 %r, %tid.x;
  mul.wide.u32 %lane, %r, 4;
  mov.u64 %words, words;
  ld.param.u64 %own, [words+16];
  ld.param.u64 %stride, [words+24];
  mad.lo.u64 %own, %sibling, %stride, %own;
  mad.lo.u64 %place, %sibling, 16, %words;
  ld.param.u64 %in, [%place+32];
  ld.param.u64 %out, [%place+40];
  mad.lo.u64 %place, %count, 16, %words;
  mad.lo.u64 %place, %sibling, 8, %place;
  ld.param.u64 %integer, [%place+32];
  cvt.rn.f32.s64 %y, %integer;
  add.u64 %in, %in, %lane;
  add.u64 %out, %out, %lane;
  add.u64 %own, %own, %lane;
  {}
  ret;
}})",
                name, body);
}

static std::string makeModule() {
  constexpr const char *add = "ld.global.f32 %x, [%in]; add.rn.f32 %x, %x, %y;";
  constexpr const char *fromWorkspace = "ld.global.f32 %x, [%own]; st.global.f32 [%out], %x;";
  // It mirrors the lanes through shared memory that lies beyond the first 48 KB.
  constexpr const char *mirror = R"(
    mov.u32 %shared, tile; mad.lo.u32 %shared, %r, 4, %shared;
    ld.global.f32 %x, [%own]; st.shared.f32 [%shared+65536], %x;
    bar.sync 0;
    xor.b32 %r, %r, 31; mov.u32 %shared, tile; mad.lo.u32 %shared, %r, 4, %shared;
    ld.shared.f32 %x, [%shared+65536]; st.global.f32 [%out], %x;)";
  return ".version 8.0\n.target sm_80\n.address_size 64\n.extern .shared .align 16 .b8 tile[];" +
         makeEntry("test_add_0", format("{} st.global.f32 [%out], %x;", add)) +
         makeEntry("test_mirror_0", format("{} st.global.f32 [%own], %x;", add)) +
         makeEntry("test_mirror_2", mirror) + makeEntry("test_square_1", fromWorkspace) +
         makeEntry("test_square_2", "st.global.f32 [%out], %y;");
}

static Words makeStep(StepKind kind, int64_t blocks = 1, int64_t sharedBytes = 0) {
  return {int64_t(kind), blocks, lanes, sharedBytes};
}

static Words makeGemmStep(const cuda::Gemm<> &gemm) {
  Words words = makeStep(StepKind::Gemm);
  words.insert(words.end(), {gemm.batch, gemm.rows, gemm.columns, gemm.depth, gemm.allowsTf32});
  for (const auto &[pointer, byteOffset, dtype, batchStride, rowStride, columnStride] :
       {gemm.left, gemm.right, gemm.result})
    words.insert(words.end(), {pointer, byteOffset, dtype, batchStride, rowStride, columnStride});
  return words;
}

static Floats countFrom(float first, int64_t count = lanes) {
  Floats elements(count);
  std::iota(elements.begin(), elements.end(), first);
  return elements;
}

namespace {
enum Kernel : uint8_t { Add, Mirror, Square };

struct Arguments {
  std::vector<DeviceTensor> tensors;
  Words integers;
  int64_t siblings = 1, workspaceBytes = 0;
};

class Launch : public Simulated {
protected:
  void launch(Stream &stream, Kernel kernel, const Arguments &arguments,
              const std::vector<Words> &steps) const {
    Words words, configuration = {parameterWords, arguments.siblings, arguments.workspaceBytes};
    for (const DeviceTensor &tensor : arguments.tensors)
      words.push_back(intptr_t(tensor.data.get()));
    words.insert(words.end(), arguments.integers.begin(), arguments.integers.end());
    for (const Words &step : steps)
      configuration.insert(configuration.end(), step.begin(), step.end());
    stream.launch({code.kernels[kernel], words, arguments.tensors.size(), 1, configuration, -1});
  }

  void call(Kernel kernel, const Arguments &arguments, const std::vector<Words> &steps) const {
    std::unique_ptr<Stream> stream = device->openStream();
    launch(*stream, kernel, arguments, steps);
    stream->submit();
    device->closeStream(std::move(stream));
  }

  /// One call, with a launch that adds each of the terms in place.
  void addEach(Device &runner, const DeviceTensor &tensor, const Words &terms) const {
    std::unique_ptr<Stream> stream = runner.openStream();
    for (int64_t term : terms)
      launch(*stream, Add, {{tensor, tensor}, {term}}, {makeStep(StepKind::Kernel)});
    stream->submit();
    runner.closeStream(std::move(stream));
  }

  template <typename T>
  void checkProduct(DType dtype, int64_t batch, int64_t rows, int64_t columns, int64_t depth,
                    int layout);

  LoadedCode code = device->loadCode(
      makeModule(), std::vector<std::string>{"test.add", "test.mirror", "test.square"});
};
} // namespace

TEST_F(Launch, RunsStepsForEachSibling) {
  Arguments arguments{.integers = {100, 200, 300}, .siblings = 3, .workspaceBytes = 4 * lanes};
  for (float first : {0, 1000, 2000})
    arguments.tensors.insert(arguments.tensors.end(),
                             {upload(countFrom(first)), upload(Floats(lanes))});
  // The step between them has no blocks, and no entry.
  call(Mirror, arguments,
       {makeStep(StepKind::Kernel), makeStep(StepKind::Kernel, 0),
        makeStep(StepKind::Kernel, 1, cuda::maxSharedBytes)});
  EXPECT_EQ(count("direct_launches"), 2);
  for (int sibling = 0; sibling < 3; ++sibling) {
    Floats expected = countFrom(1100 * sibling + 100);
    std::ranges::reverse(expected);
    EXPECT_EQ(download(arguments.tensors[2 * sibling + 1]), expected);
  }
}

TEST_F(Launch, RefusesTooLargeAGrid) {
  DeviceTensor x = upload(countFrom(0));
  EXPECT_ERROR(call(Add, {{x, x}, {1}}, {makeStep(StepKind::Kernel, int64_t(1) << 31)}),
               "2147483648 blocks");
}

TEST_F(Launch, ReplaysAGraphAndUpdatesWhatHasChanged) {
  DeviceTensor x = upload(countFrom(0)), y = upload(countFrom(0));
  resetCounts();
  addEach(*device, x, {1, 2, 3});
  EXPECT_EQ(count("direct_launches"), 3);
  addEach(*device, x, {1, 2, 3});
  addEach(*device, x, {1, 2, 3});
  EXPECT_EQ(count("node_updates"), 0);
  addEach(*device, x, {1, 20, 3});
  EXPECT_EQ(count("node_updates"), 1);
  addEach(*device, y, {1, 20, 3});
  EXPECT_EQ(count("node_updates"), 4);
  EXPECT_EQ(count("direct_launches"), 3);
  EXPECT_EQ(count("graph_instantiations"), 1);
  EXPECT_EQ(count("graph_launches"), 4);
  EXPECT_EQ(count("synchronizations"), 0);
  EXPECT_EQ(download(x), countFrom(42));
  EXPECT_EQ(download(y), countFrom(24));
}

TEST_F(Launch, GraphsCanBeTurnedOff) {
  DeviceTensor x = upload(countFrom(0));
  Setting off("RUSHLIGHT_CUDA_GRAPHS", "0");
  for (int call = 0; call < 3; ++call)
    addEach(*device, x, {1, 2, 3});
  EXPECT_EQ(count("direct_launches"), 9);
  EXPECT_EQ(download(x), countFrom(18));
  Setting wrong("RUSHLIGHT_CUDA_GRAPHS", "no");
  EXPECT_ERROR(device->openStream(), "must be 0 or 1");
}

TEST_F(Launch, KeepsTheOrderOfCallsOnDifferentStreams) {
  DeviceTensor x = upload(countFrom(0));
  CUstream gone = nullptr;
  {
    InContext context;
    EXPECT_CUDA(cuStreamCreate(&gone, CU_STREAM_NON_BLOCKING));
  }
  addEach(*cuda::openDevice(0, gone), x, {1});
  EXPECT_CUDA(cuStreamDestroy(gone));
  addEach(*cuda::openDevice(0, makeStream()), x, {10});
  // The stand-in runs only what is waited for.
  EXPECT_EQ(download(x), countFrom(11));
}

TEST_F(Launch, RefusesAStreamOfAnotherGpu) {
  EXPECT_ERROR(cuda::openDevice(0, makeStream(1))->openStream(), "is not one of cuda:0");
}

TEST_F(Launch, LeavesTheCallersContextCurrent) {
  InContext other(1);
  DeviceTensor x = upload(countFrom(0));
  addEach(*device, x, {1});
  EXPECT_EQ(download(x), countFrom(1));
  CUcontext current = nullptr;
  EXPECT_CUDA(cuCtxGetCurrent(&current));
  EXPECT_EQ(current, other.context);
}

TEST_F(Launch, ReusesMemoryOnlyOnItsOwnStream) {
  std::byte *dropped = device->allocate(1000).get();
  EXPECT_EQ(uintptr_t(dropped) % cuda::allocationAlignment, 0);
  EXPECT_NE(cuda::openDevice(0, makeStream())->allocate(1000).get(), dropped);
  EXPECT_EQ(device->allocate(1000).get(), dropped);
  EXPECT_EQ(count("allocations"), 2);
}

TEST_F(Launch, AnArenaWaitsForTheCallersLastUseOfItsMemory) {
  CUstream first = makeStream();
  auto runner = cuda::openDevice(0, first);
  DeviceTensor kept = upload(Floats(lanes));
  Buffer result = runner->upload(makeTensor(kept.type, countFrom(0)));
  cuda::lend(result, cuda::Borrower::ItsOwnStream);
  copyAsCaller(kept.data.get(), result.get(), 4 * lanes, first);
  std::byte *dropped = std::exchange(result, nullptr).get();
  std::unique_ptr<Stream> stream = runner->openStream();
  DeviceTensor arena{kept.type, stream->allocateArena(4 * lanes)};
  ASSERT_EQ(arena.data.get(), dropped);
  stream->submit();
  runner->closeStream(std::move(stream));
  addEach(*device, arena, {100});
  device->wait();
  EXPECT_CUDA(cuStreamSynchronize(first));
  EXPECT_EQ(download(kept), countFrom(0));
}

TEST_F(Launch, BoundsIdleMemoryAndFreesItWhenShort) {
  constexpr int64_t megabyte = 1 << 20;
  for (int64_t size = 10; size < 30; ++size) {
    device->allocate(size * megabyte);
    EXPECT_LE(count("live_bytes"), (size + 64) * megabyte);
  }
  Buffer most = device->allocate(simulatedBytes - 40 * megabyte);
  device->allocate(30 * megabyte);
  device->allocate(35 * megabyte);
  EXPECT_ERROR(device->allocate(100'000'000), "needs 100 MB, and cuda:0 has 41 of its 268 MB free");
}

TEST_F(Launch, TellsWhyPtxIsRefused) {
  std::vector<std::string> symbols = {"test.add"};
  EXPECT_ERROR(device->loadCode(".version 99.0\n.target sm_80\n.address_size 64\n", symbols),
               "too old for this program's PTX");
  EXPECT_ERROR(device->loadCode(makeModule() + "\n.frob 1;", symbols), "frob");
  expectRefusals();
}

/// The bits of `layout` say which operands are transposed, and whether the right one is shared.
template <typename T>
void Launch::checkProduct(DType dtype, int64_t batch, int64_t rows, int64_t columns, int64_t depth,
                          int layout) {
  SCOPED_TRACE(format("{}x{}x{}x{}, layout {}", batch, rows, columns, depth, layout));
  constexpr int64_t first = 4, size = 256;
  auto place = [&](int64_t pointer, int64_t height, int64_t width, bool isTransposed) {
    // An axis of size 1 may have any stride, and the lines of the others have gaps.
    return cuda::Gemm<>::Matrix{pointer,
                                first * int64_t(sizeof(T)),
                                int64_t(dtype),
                                size / 4,
                                height == 1    ? 0
                                : isTransposed ? 1
                                               : width + 1,
                                width == 1     ? 0
                                : isTransposed ? height + 2
                                               : 1};
  };
  cuda::Gemm<> gemm{batch,
                    rows,
                    columns,
                    depth,
                    /*allowsTf32=*/0,
                    place(1, rows, depth, layout & 1),
                    place(2, depth, columns, layout & 2),
                    place(0, rows, columns, false)};
  gemm.right.batchStride *= !(layout & 4);
  auto locate = [&](const cuda::Gemm<>::Matrix &matrix, int64_t item, int64_t y, int64_t x) {
    return first + item * matrix.batchStride + y * matrix.rowStride + x * matrix.columnStride;
  };
  std::vector<T> left(size), right(size), expected(size, -1);
  for (int index = 0; index < size; ++index) {
    // TF32 would round these, though every sum is exact in f32.
    left[index] = T(4097 + index);
    right[index] = T(index % 7 - 3);
  }
  HostType type{dtype, {size}};
  Arguments arguments{{upload(type, expected), upload(type, left), upload(type, right)}};
  call(Square, arguments, {makeGemmStep(gemm)});
  for (int64_t index = 0; index < batch * rows * columns; ++index) {
    int64_t item = index / columns / rows, row = index / columns % rows, column = index % columns;
    T &sum = expected[locate(gemm.result, item, row, column)] = 0;
    for (int64_t step = 0; step < depth; ++step)
      sum +=
          left[locate(gemm.left, item, row, step)] * right[locate(gemm.right, item, step, column)];
  }
  EXPECT_EQ(download<T>(arguments.tensors[0]), expected);
}

TEST_F(Launch, GivesCublasEveryLayout) {
  for (int layout = 0; layout < 8; ++layout) {
    for (int ones = 0; ones < 8; ++ones)
      checkProduct<float>(DType::F32, 2, ones & 1 ? 1 : 3, ones & 2 ? 1 : 5, ones & 4 ? 1 : 4,
                          layout);
    checkProduct<double>(DType::F64, 1, 5, 3, 2, layout);
  }
}

TEST_F(Launch, ChoosesStepsByWhetherCublasRuns) {
  // Each sibling takes the outer product of its first 4 numbers and its first 8, into its
  // workspace.
  auto f32 = int64_t(DType::F32);
  cuda::Gemm<> gemm{
      1, 4, 8, 1, 0, {0, 0, f32, 0, 1, 1}, {0, 0, f32, 0, 8, 1}, {-1, 0, f32, 0, 8, 1}};
  Arguments arguments{
      {upload(countFrom(1)), upload(Floats(lanes)), upload(countFrom(4097)), upload(Floats(lanes))},
      {-5, -6},
      /*siblings=*/2,
      /*workspaceBytes=*/4 * lanes};
  auto run = [&] {
    call(Square, arguments,
         {makeGemmStep(gemm), makeStep(StepKind::KernelWithCublas),
          makeStep(StepKind::KernelWithoutCublas)});
    return Floats{download(arguments.tensors[1])[31], download(arguments.tensors[3])[11]};
  };
  EXPECT_EQ(run(), Floats({4 * 8, 4098 * 4100}));
  EXPECT_EQ(count("gemms"), 2);
  gemm.allowsTf32 = 1;
  EXPECT_NE(run()[1], 4098 * 4100);
  {
    Setting off("RUSHLIGHT_CUBLAS", "0");
    EXPECT_EQ(run(), Floats({-5, -6}));
  }
  // cuBLAS takes no rows that overlap.
  gemm.result.rowStride = 2;
  EXPECT_EQ(run(), Floats({-5, -6}));
  EXPECT_EQ(count("gemms"), 4);
}

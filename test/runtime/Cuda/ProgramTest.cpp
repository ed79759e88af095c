/// Compiled programs on a GPU.
#include "Simulated.h"
#include "rushlight/Formats/ProgramFile.h"

#include <sys/wait.h>
#include <thread>

using namespace rushlight;
using namespace rushlight::runtime;
using namespace rushlight::test;

namespace {
// The functions of server.mlir and control.mlir.
enum ServerFunction : uint8_t { Forward, AddAndLookUp, Outer, Scalars };
enum ControlFunction : uint8_t { Halve, Shuffle, Remember };

class OnGpu : public Simulated {
protected:
  ~OnGpu() override {
    device->releaseIdleMemory();
    EXPECT_EQ(count("live_bytes"), foreignBytes);
  }

  static CompiledProgram read(std::string_view name) {
    return *readRushFile(InputFile(format("{}/{}.rush", PROGRAM_FOLDER, name))).compiled;
  }

  /// Every element of a weight is 1.
  Program load(CompiledProgram compiled) const {
    auto getWeight = [](const WeightSpec &spec) {
      return makeTensor(spec.type, Floats(spec.type.getElementCount(), 1));
    };
    return {std::move(compiled), getWeight, device};
  }
  Program load(std::string_view name) const { return load(read(name)); }

  DeviceTensor uploadIds(const std::vector<int64_t> &ids) const {
    return upload({DType::I64, {int64_t(ids.size())}}, ids);
  }
  DeviceTensor uploadTable() const { return upload({DType::F32, {4, 3}}, Floats(12, 1)); }

private:
  /// The shared library has a pool of its own, in which tests of the C API leave their results.
  const int64_t foreignBytes = count("live_bytes");
};
} // namespace

static DeviceTensor makeInt(int64_t value) {
  HostTensor scalar = makeTensor<int64_t>({DType::I64}, {value});
  return {scalar.type, scalar.data};
}

/// A vector that leaves out the first element of another.
static DeviceTensor dropFirst(const DeviceTensor &whole) {
  return {{DType::F32, {whole.type.sizes[0] - 1}},
          Buffer(whole.data, whole.data.get() + sizeof(float)),
          whole.device};
}

TEST_F(OnGpu, ALaterCallNeitherCopiesNorAllocatesNorWaits) {
  Program program = load("server");
  DeviceTensor rows = upload({DType::F32, {3, 64}}, Floats(3 * 64, 2));
  program.callOnDevice(Forward, {rows});
  resetCounts();
  DeviceTensor result = program.callOnDevice(Forward, {rows}).at(0);
  for (const char *event :
       {"bytes_to_device", "bytes_to_host", "bytes_on_device", "allocations", "synchronizations"})
    EXPECT_EQ(count(event), 0) << event;
  EXPECT_EQ(download(result), Floats(3 * 96, 128));
}

TEST_F(OnGpu, OutlivesItsProgramWithItsKernelsPending) {
  DeviceTensor rows = upload({DType::F32, {1, 64}}, Floats(64, 1));
  DeviceTensor result = load("server").callOnDevice(Forward, {rows}).at(0);
  EXPECT_EQ(download(result), Floats(96, 64));
}

TEST_F(OnGpu, TakesEmptyTensorsWithoutData) {
  Program program = load("server");
  DeviceTensor none{{DType::F32, {0, 64}}, nullptr, device->id};
  EXPECT_EQ(program.callOnDevice(Forward, {none}).at(0).type, HostType({DType::F32, {0, 96}}));
  DeviceTensor empty{{DType::F32, {0}}, nullptr, device->id};
  EXPECT_ERROR(load("control").callOnDevice(Remember, {empty, uploadIds({0})}), "has size 0");
}

TEST_F(OnGpu, CopiesAMisalignedInputThereAndBack) {
  DeviceTensor whole = upload({0, 10, 20, 30});
  std::vector inputs = {dropFirst(whole), uploadIds({2, 0})};
  EXPECT_EQ(download(load("control").callOnDevice(Remember, inputs).at(0)), Floats({-1, 30, 10}));
  EXPECT_EQ(count("copies_on_device"), 2);
  EXPECT_EQ(download(whole), Floats({0, 11, 21, 31}));
}

TEST_F(OnGpu, PutsResultsInTheCallersMemory) {
  struct Provider : CallObserver {
    Buffer provideResult(size_t, int64_t) override { return memory; }
    Buffer memory;
  } provider;
  Program program = load("server");
  DeviceTensor x = upload({2, 3}), whole = upload(Floats(5, -1));
  provider.memory = whole.data;
  EXPECT_EQ(program.callOnDevice(Outer, {x}, &provider).at(0).data, provider.memory);
  EXPECT_EQ(count("copies_on_device"), 0);
  EXPECT_EQ(download(whole), Floats({4, 6, 6, 9, -1}));
  provider.memory = dropFirst(whole).data;
  EXPECT_EQ(program.callOnDevice(Outer, {x}, &provider).at(0).data, provider.memory);
  EXPECT_EQ(download(whole), Floats({4, 4, 6, 6, 9}));
}

TEST_F(OnGpu, LoopsOnWhatItReadsBack) {
  std::vector results = load("control").callOnDevice(Halve, {upload({8, 16, 8})});
  EXPECT_EQ(download(results[0]), Floats({0.25, 0.5, 0.25}));
  ASSERT_TRUE(results[1].device.isCpu());
  EXPECT_EQ(*reinterpret_cast<int64_t *>(results[1].data.get()), 5);
}

TEST_F(OnGpu, LooksForAFaultOnce) {
  Program program = load("server");
  std::vector inputs = {uploadIds({3}), uploadTable()};
  program.callOnDevice(AddAndLookUp, inputs);
  resetCounts();
  DeviceTensor found = program.callOnDevice(AddAndLookUp, inputs).at(0);
  EXPECT_EQ(count("synchronizations"), 1);
  EXPECT_EQ(download(found), Floats(3, 3));
}

TEST_F(OnGpu, WritesNothingAfterAFaultAndGoesOn) {
  Program program = load("control");
  DeviceTensor x = upload({10, 20, 30});
  EXPECT_ERROR(program.callOnDevice(Remember, {x, uploadIds({1, 7})}), "index 7 is out of range");
  EXPECT_EQ(download(x), Floats({10, 20, 30}));
  EXPECT_EQ(download(program.callOnDevice(Remember, {x, uploadIds({1})}).at(0)), Floats({-1, 20}));
  // The fault comes in the third round, when two elements are left.
  EXPECT_ERROR(
      program.callOnDevice(Shuffle, {upload({1, 2, 3, 4, 5}), uploadIds({0, 1, 2}), makeInt(9)}),
      "has size 2, so index 2 is out of range");
}

TEST_F(OnGpu, FollowsItsSeed) {
  Program program = load("dice");
  auto roll = [&] { return download(program.callOnDevice(0, {}).at(0)); };
  program.setSeed(0x1234'5678'9abc'def0);
  Floats first = roll();
  EXPECT_NE(roll(), first);
  program.setSeed(0x1234'5678'9abc'def0);
  EXPECT_EQ(roll(), first);
  program.setSeed(0x9abc'def0);
  EXPECT_NE(roll(), first);
}

TEST_F(OnGpu, TakesCallsFromThreadsOnTheirOwnStreams) {
  constexpr int threadCount = 4, callCount = 10;
  Program counter = load("counter"), server = load("server");
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < threadCount; ++thread)
    threads.emplace_back([&, thread, runner = cuda::openDevice(0, makeStream())] {
      for (int call = 0; call < callCount; ++call) {
        counter.callOnDevice(0, {}, nullptr, runner.get());
        HostTensor rows = makeTensor({DType::F32, {1, 64}}, Floats(64, thread + call));
        EXPECT_EQ(toVector<float>(server.call(Forward, {rows}, nullptr, runner.get()).at(0)),
                  Floats(96, 64 * (thread + call)));
      }
    });
  threads.clear();
  EXPECT_EQ(toVector<float>(counter.call(0, {}).at(0)), Floats{threadCount * callCount + 2});
}

TEST_F(OnGpu, RefusesAForkedChild) {
  std::optional<Program> program;
  program.emplace(
      read("counter"), [](const WeightSpec &spec) { return makeTensor(spec.type, Floats{0}); },
      device);
  pid_t child = fork();
  if (child == 0) {
    bool isRefused = failsWith([&] { program->call(0, {}); }, "CUDA does not survive a fork");
    program.reset();
    _exit(isRefused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(toVector<float>(program->call(0, {}).at(0)), Floats{1});
}

TEST_F(OnGpu, RunsNoKernelIfMemoryIsShort) {
  EXPECT_ERROR(load("server").callOnDevice(Outer, {upload(Floats(10'000))}),
               "this call needs 400 MB");
  // Only the last launch finds that its workspace is too large.
  CompiledProgram compiled = read("server");
  Routine &routine = compiled.plan.functions[AddAndLookUp].routine;
  ASSERT_GT(routine.launches.size(), 1);
  routine.launches.back().configuration.at(2) = routine.registers.size();
  routine.registers.push_back(simulatedBytes);
  Program program = load(std::move(compiled));
  DeviceTensor table = uploadTable();
  try {
    program.callOnDevice(AddAndLookUp, {uploadIds({3}), table});
    FAIL() << "there is no error";
  } catch (const Error &error) {
    EXPECT_EQ(error.kind, ErrorKind::OutOfMemory) << error.what();
  }
  EXPECT_EQ(download(table), Floats(12, 1));
}

TEST_F(OnGpu, GoesIntoACallersGraph) {
  Program server = load("server"), counter = load("counter");
  CUstream stream = makeStream();
  auto runner = cuda::openDevice(0, stream);
  DeviceTensor whole = upload({0, 2, 3}), outer, total;
  Capture capture(stream, [&] {
    outer = server.callOnDevice(Outer, {dropFirst(whole)}, nullptr, runner.get()).at(0);
    counter.callOnDevice(0, {}, nullptr, runner.get());
    total = counter.callOnDevice(0, {}, nullptr, runner.get()).at(0);
  });
  capture.replay();
  EXPECT_EQ(download(outer), Floats({4, 6, 6, 9}));
  // The graph keeps the aligned copy, and the result that was dropped.
  device->releaseIdleMemory();
  device->copyWithin(whole.data.get(), upload({0, 4, 5}).data.get(), 3 * sizeof(float));
  device->wait();
  capture.replay();
  EXPECT_EQ(download(outer), Floats({16, 20, 20, 25}));
  EXPECT_EQ(download(total), Floats{5});
}

TEST_F(OnGpu, AGraphKeepsAnInputThatWasUploadedForIt) {
  Program server = load("server");
  CUstream stream = makeStream();
  DeviceTensor outer;
  Capture capture(stream, [&] {
    auto runner = cuda::openDevice(0, stream);
    HostType type{DType::F32, {2}};
    DeviceTensor x{type, runner->upload(makeTensor(type, Floats{2, 3})), runner->id};
    outer = server.callOnDevice(Outer, {x}, nullptr, runner.get()).at(0);
  });
  device->releaseIdleMemory();
  capture.replay();
  EXPECT_EQ(download(outer), Floats({4, 6, 6, 9}));
}

TEST_F(OnGpu, RefusesToCaptureStateThatAnotherFunctionReplaces) {
  CompiledProgram compiled = read("counter");
  std::vector<Function> &functions = compiled.plan.functions;
  std::vector<Instruction> &code = functions.emplace_back(Function(functions[0])).routine.code;
  Instruction use = *std::ranges::find(code, Opcode::LoadGlobal, &Instruction::opcode);
  code.push_back({Opcode::StoreGlobal, use.x, use.y});
  Program program = load(std::move(compiled));
  CUstream stream = makeStream();
  Capture capture(stream, [&] {
    EXPECT_ERROR(program.callOnDevice(0, {}, nullptr, cuda::openDevice(0, stream).get()),
                 "another function replaces a tensor of its state");
  });
}

TEST_F(OnGpu, TouchesNothingAfterAReset) {
  // A reset is for good, so it needs a process of its own, and a fork will not do.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto useAfterReset = [&] {
    bool isRefused = false;
    {
      Program program = load("counter");
      program.call(0, {});
      cuDevicePrimaryCtxReset(0);
      isRefused = failsWith([&] { program.call(0, {}); }, "cuda:0 has been reset");
    }
    _exit(isRefused ? 0 : 1);
  };
  // The stand-in prints what it refuses.
  EXPECT_EXIT(useAfterReset(), testing::ExitedWithCode(0), "^$");
}

TEST_F(OnGpu, RefusesACaptureThatWouldNeedTheHost) {
  Program server = load("server"), control = load("control");
  CompiledProgram compiled = read("counter");
  Routine &routine = compiled.plan.functions[0].routine;
  routine.code.push_back({Opcode::StoreGlobal, routine.results[0].buffer, 0});
  Program replacing = load(std::move(compiled));
  CUstream stream = makeStream();
  auto runner = cuda::openDevice(0, stream);
  DeviceTensor x = upload({8}), ids = uploadIds({0}), table = uploadTable();
  Capture capture(stream, [&] {
    EXPECT_ERROR(server.callOnDevice(AddAndLookUp, {ids, table}, nullptr, runner.get()),
                 "is being captured, as it checks its data");
    EXPECT_ERROR(server.callOnDevice(Scalars, {{}, makeInt(2)}, nullptr, runner.get()), "a scalar");
    EXPECT_ERROR(control.callOnDevice(Halve, {x}, nullptr, runner.get()), "depend on data");
    EXPECT_ERROR(replacing.callOnDevice(0, {}, nullptr, runner.get()), "its state");
    // Dropping a program, as Python's collector may at any time, does not end the capture either.
    load("counter");
  });
  capture.replay();
  EXPECT_EQ(download(table), Floats(12, 1));
}

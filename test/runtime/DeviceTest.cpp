/// Compiled programs on a device that has memory of its own, and runs launches late.
#include "DeferredDevice.h"
#include "Testing.h"
#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/Random.h"

#include <cstring>

using namespace rushlight;
using namespace rushlight::runtime;
using namespace rushlight::test;
using Floats = std::vector<float>;

static HostTensor makeVector(const Floats &elements) {
  return makeTensor({DType::F32, {int64_t(elements.size())}}, elements);
}

static HostTensor makeIds(const std::vector<int64_t> &elements) {
  return makeTensor({DType::I64, {int64_t(elements.size())}}, elements);
}

static HostTensor makeInt(int64_t value) { return makeTensor<int64_t>({DType::I64}, {value}); }

namespace {
// The functions of server.mlir and control.mlir.
enum ServerFunction : uint8_t { Forward, AddAndLookUp, Outer, Scalars };
enum ControlFunction : uint8_t { Halve, Shuffle, Remember };

class DeviceTest : public testing::Test {
protected:
  ~DeviceTest() override { EXPECT_EQ(device->getLiveBytes(), 0); }

  static CompiledProgram read(std::string_view name) {
    return *readRushFile(InputFile(format("{}/{}.rush", PROGRAM_FOLDER, name))).compiled;
  }

  Program load(CompiledProgram compiled, std::shared_ptr<Device> target) const {
    return {std::move(compiled), [&](const WeightSpec &spec) { return random.makeWeight(spec); },
            std::move(target)};
  }
  Program load(std::string_view name) const { return load(read(name), device); }
  Program loadOnCpu(std::string_view name) const { return load(read(name), makeCpuDevice(pool)); }

  HostTensor makeRows(int64_t count) const {
    return random.makeInput(0, {DType::F32, {count, 64}}, {}, {});
  }

  DeviceTensor upload(const HostTensor &tensor) const {
    return {tensor.type, device->upload(tensor), device->id};
  }
  Floats download(const DeviceTensor &tensor) const {
    EXPECT_EQ(tensor.device, device->id);
    return toVector<float>(device->download(tensor.type, tensor.data));
  }

  std::shared_ptr<DeferredDevice> device = std::make_shared<DeferredDevice>(0, 1 << 20);
  std::shared_ptr<ThreadPool> pool = ThreadPool::share(2);
  RandomSource random{1, *pool};
};
using DeviceDeathTest = DeviceTest;
} // namespace

TEST_F(DeviceDeathTest, TheHostCannotTouchAResult) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  DeviceTensor result = load("server").callOnDevice(Forward, {upload(makeRows(1))}).at(0);
  EXPECT_DEATH((void)*reinterpret_cast<volatile char *>(result.data.get()), "");
}

TEST_F(DeviceTest, PacksWeightsAndTakesAnySize) {
  Program program = load("server"), reference = loadOnCpu("server");
  EXPECT_GT(device->counts.launches, 0);
  // Only the packed weight is left.
  EXPECT_LT(device->getLiveBytes(), 2 * program.getPlan().weights.at(0).type.getByteCount());
  for (int64_t rows : {0, 1, 7, 300}) {
    HostTensor result = program.call(Forward, {makeRows(rows)}).at(0);
    EXPECT_EQ(result.type, HostType({DType::F32, {rows, 96}}));
    EXPECT_EQ(toVector<float>(result),
              toVector<float>(reference.call(Forward, {makeRows(rows)}).at(0)));
  }
}

TEST_F(DeviceTest, KeepsState) {
  Program program = load("counter"), reference = loadOnCpu("counter");
  for (int call = 0; call < 3; ++call)
    EXPECT_EQ(toVector<float>(program.call(0, {}).at(0)),
              toVector<float>(reference.call(0, {}).at(0)));
}

TEST_F(DeviceTest, DrawsTheSameNumbersAsTheCpu) {
  Program program = load("dice"), reference = loadOnCpu("dice");
  program.setSeed(5);
  reference.setSeed(5);
  Floats first = toVector<float>(program.call(0, {}).at(0));
  Floats second = toVector<float>(program.call(0, {}).at(0));
  EXPECT_NE(first, second);
  EXPECT_EQ(first, toVector<float>(reference.call(0, {}).at(0)));
  EXPECT_EQ(second, toVector<float>(reference.call(0, {}).at(0)));
}

TEST_F(DeviceTest, LoopsOnWhatItReadsBack) {
  std::vector<HostTensor> results = load("control").call(Halve, {makeVector({8, 16, 8})});
  EXPECT_EQ(toVector<float>(results[0]), Floats({0.25, 0.5, 0.25}));
  EXPECT_EQ(*results[1].getElements<int64_t>(), 5);
}

TEST_F(DeviceTest, WritesArgumentsOfTheHost) {
  Program program = load("control");
  HostTensor x = makeVector({10, 20, 30});
  EXPECT_EQ(toVector<float>(program.call(Remember, {x, makeIds({2, 0})}).at(0)),
            Floats({-1, 30, 10}));
  EXPECT_EQ(toVector<float>(x), Floats({11, 21, 31}));
}

TEST_F(DeviceTest, UsesItsOwnTensorsInPlaceAndWaitsOnce) {
  Program program = load("server");
  DeviceTensor ids = upload(makeIds({3}));
  DeviceTensor table = upload(makeTensor({DType::F32, {4, 3}}, Floats(12, 1)));
  device->counts = {};
  DeviceTensor found = program.callOnDevice(AddAndLookUp, {ids, table}).at(0);
  EXPECT_GT(device->counts.launches, 1);
  EXPECT_EQ(device->counts.waits, 1);
  EXPECT_EQ(device->counts.copies, 0);
  EXPECT_EQ(download(found), Floats(3, 2));
  EXPECT_EQ(download(table), Floats(12, 2));
}

TEST_F(DeviceTest, PassesScalarsOnTheCpu) {
  HostTensor twelve = makeInt(12);
  std::vector<DeviceTensor> results =
      load("server").callOnDevice(Scalars, {{}, {twelve.type, twelve.data}});
  ASSERT_TRUE(results[0].device.isCpu());
  EXPECT_EQ(*reinterpret_cast<int64_t *>(results[0].data.get()), 144);
  EXPECT_EQ(results[1].data, nullptr);
}

TEST_F(DeviceTest, RefusesWhatIsOnAnotherDevice) {
  Program program = load("server");
  HostTensor rows = makeRows(2);
  DeferredDevice other(1, 1 << 20);
  device->counts = {};
  EXPECT_ERROR(program.callOnDevice(Forward, {{rows.type, rows.data}}),
               "input 0 is on cpu, but 'forward' takes it on deferred:0");
  EXPECT_ERROR(program.callOnDevice(Forward, {{rows.type, other.upload(rows), other.id}}),
               "input 0 is on deferred:1");
  EXPECT_ERROR(program.callOnDevice(Scalars, {{}, upload(makeInt(1))}),
               "input 1 is on deferred:0, but 'scalars' takes it on cpu");
  EXPECT_ERROR(program.call(Forward, {rows}, nullptr, &other),
               "the program is on deferred:0, and cannot run on deferred:1");
  EXPECT_EQ(device->counts.launches, 0);
  EXPECT_ERROR(loadOnCpu("server").callOnDevice(Forward, {upload(rows)}),
               "input 0 is on deferred:0, but 'forward' takes it on cpu");
}

TEST_F(DeviceTest, WritesNothingAfterAFault) {
  Program program = load("control");
  DeviceTensor x = upload(makeVector({10, 20, 30}));
  try {
    program.callOnDevice(Remember, {x, upload(makeIds({1, 7}))});
    FAIL() << "there is no error";
  } catch (const Error &error) {
    EXPECT_EQ(error.kind, ErrorKind::Fault);
    EXPECT_NE(std::strstr(error.what(), "index 7 is out of range"), nullptr) << error.what();
  }
  EXPECT_EQ(download(x), Floats({10, 20, 30}));
  EXPECT_EQ(download(program.callOnDevice(Remember, {x, upload(makeIds({1}))}).at(0)),
            Floats({-1, 20}));
}

TEST_F(DeviceTest, KeepsReplacedStateUntilItsLaunchesEnd) {
  Program program = load("control");
  Floats history = {-1};
  for (float value : {1, 2, 3}) {
    history.push_back(value);
    EXPECT_EQ(toVector<float>(program.call(Remember, {makeVector({value}), makeIds({0})}).at(0)),
              history);
  }
}

TEST_F(DeviceTest, AFaultEndsALoopAndNamesTheSizesOfItsLaunch) {
  Program program = load("control");
  std::vector inputs = {makeVector({1, 2, 3, 4, 5}), makeIds({0, 1, 6}), makeInt(maxSize)};
  device->counts = {};
  // By the time that the fault is read, the loop has moved on to a size of 2.
  EXPECT_ERROR(program.call(Shuffle, inputs), "dimension 0 has size 5, so index 6 is out of range");
  EXPECT_LE(device->counts.launches, program.getPlan().functions[Shuffle].routine.launches.size());
}

TEST_F(DeviceTest, AFaultComesBeforeALaterError) {
  CompiledProgram compiled = read("server");
  Routine &routine = compiled.plan.functions[AddAndLookUp].routine;
  routine.code.push_back(
      {Opcode::Check, Register(routine.registers.size()), int32_t(routine.messages.size())});
  routine.registers.push_back(0);
  routine.messages.push_back({"the last check"});
  Program program = load(std::move(compiled), device);
  HostTensor table = makeTensor({DType::F32, {4, 3}}, Floats(12));
  EXPECT_ERROR(program.call(AddAndLookUp, {makeIds({3}), table}), "the last check");
  EXPECT_ERROR(program.call(AddAndLookUp, {makeIds({4}), table}), "index 4 is out of range");
}

TEST_F(DeviceTest, CountsItsOwnMemory) {
  EXPECT_ERROR(load("server").call(Outer, {makeVector(Floats(1000))}),
               "this call needs 4000000 bytes on deferred:0");
  EXPECT_ERROR(load(read("server"), std::make_shared<DeferredDevice>(1, 1000)),
               "loading the program needs");
}

TEST_F(DeviceTest, WaitsForEachLaunchThatIsTimed) {
  struct Timer : CallObserver {
    bool timesLaunches() const override { return true; }
    void endLaunch(size_t, std::span<const int64_t>, int) override {
      waits.push_back(counts->waits);
    }
    const DeferredDevice::Counts *counts = nullptr;
    std::vector<int> waits;
  } timer;
  timer.counts = &device->counts;
  Program program = load("server");
  device->counts = {};
  program.call(AddAndLookUp, {makeIds({3}), makeTensor({DType::F32, {4, 3}}, Floats(12))}, &timer);
  ASSERT_GT(timer.waits.size(), 1);
  for (size_t launch = 0; launch < timer.waits.size(); ++launch)
    EXPECT_EQ(timer.waits[launch], launch + 1);
}

TEST_F(DeviceTest, ExchangesThroughTheHost) {
  /// Delivers the first parcel to the second.
  struct Loopback : Messenger {
    void exchange(std::span<const Parcel> parcels) override {
      ++count;
      std::memcpy(parcels[1].data, parcels[0].data, parcels[0].bytes);
    }
    int count = 0;
  } loopback;
  // The function now ends by sending its result, of one row, into the first row of the table.
  CompiledProgram compiled = read("server");
  Routine &routine = compiled.plan.functions[AddAndLookUp].routine;
  Register zero = routine.registers.size(), rowBytes = zero + 1;
  routine.registers.insert(routine.registers.end(), {0, 3 * sizeof(float)});
  BufferId target = routine.bufferCount++;
  routine.exchanges.push_back({{{0, /*isSent=*/true, {routine.results[0].buffer, zero}, rowBytes},
                                {0, /*isSent=*/false, {target, zero}, rowBytes}}});
  routine.code.insert(routine.code.end(), {{Opcode::Input, target, 1}, {Opcode::Exchange, 0}});
  auto getWeight = [&](const WeightSpec &spec) { return random.makeWeight(spec); };
  Program program(std::move(compiled), getWeight, device, &loopback);

  HostTensor table = makeTensor({DType::F32, {4, 3}}, Floats{0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 5, 6});
  program.call(AddAndLookUp, {makeIds({3}), table});
  EXPECT_EQ(toVector<float>(table), Floats({5, 6, 7, 1, 1, 1, 1, 1, 1, 5, 6, 7}));
  EXPECT_ERROR(program.call(AddAndLookUp, {makeIds({4}), table}), "index 4 is out of range");
  EXPECT_EQ(loopback.count, 1);
}

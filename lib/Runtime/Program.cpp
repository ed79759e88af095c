#include "rushlight/Runtime/Program.h"

#include "Interpreter.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/FloatMode.h"
#include "rushlight/Support/Forks.h"

#include <algorithm>
#include <random>

using namespace rushlight;
using namespace rushlight::runtime;

namespace {
/// Lets one call at a time use a program's state. In a process that was forked while another thread
/// held it, `lock` throws Error where a plain mutex would wait for ever.
class StateMutex {
public:
  void lock() {
    {
      std::lock_guard lock(getBookkeepingMutex());
      if (callers > 0 && forkDepth != getForkDepth())
        fail("this process was forked during a call that changes the program's state, so the state "
             "is half written; load the program again");
      forkDepth = getForkDepth();
      ++callers;
    }
    mutex.lock();
  }

  void unlock() {
    mutex.unlock();
    std::lock_guard lock(getBookkeepingMutex());
    --callers;
  }

private:
  std::mutex mutex;
  int callers = 0, forkDepth = 0;
};

/// What a call has to itself. It is kept for later calls, so that they need not allocate it.
struct Frame {
  std::vector<Buffer> inputs;
  Interpreter interpreter;
};
} // namespace

uint64_t rushlight::makeFreshSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

struct Program::State {
  ~State() {
    idleFrames.clear();
    environment = {};
    // The programs that stay may need far less memory than this one did.
    device->releaseIdleMemory();
  }

  void writeSeed(uint64_t seed) {
    device->copyToDevice(environment.globals[environment.plan.randomState].get(),
                         reinterpret_cast<const std::byte *>(&seed), sizeof(seed));
  }

  /// A child would otherwise repeat the numbers of its parent and its siblings.
  void reseedAfterFork() {
    if (!ownSeedDepth || *ownSeedDepth == getForkDepth())
      return;
    writeSeed(makeFreshSeed());
    ownSeedDepth = getForkDepth();
  }

  Device &chooseDevice(Device *wanted) const {
    if (wanted && wanted->id != device->id)
      fail(ErrorKind::Usage, "the program is on {}, and cannot run on {}", device->id, wanted->id);
    return wanted ? *wanted : *device;
  }

  /// Runs `call(frame)`, with all that surrounds a call.
  template <typename Call>
  void withFrame(Call call) {
    std::unique_lock stateLock(stateMutex, std::defer_lock);
    if (environment.plan.hasState) {
      stateLock.lock();
      reseedAfterFork();
    }
    std::unique_ptr<Frame> frame;
    if (std::lock_guard lock(getBookkeepingMutex()); !idleFrames.empty()) {
      frame = std::move(idleFrames.back());
      idleFrames.pop_back();
    }
    if (!frame)
      frame = std::make_unique<Frame>(Frame{.interpreter = Interpreter(environment)});
    weightFiles.read([&] { call(*frame); });
    frame->inputs.clear();
    frame->interpreter.dropBuffers();
    std::lock_guard lock(getBookkeepingMutex());
    idleFrames.push_back(std::move(frame));
  }

  std::shared_ptr<Device> device;
  Environment environment;
  std::vector<std::unique_ptr<Frame>> idleFrames;
  StateMutex stateMutex;
  /// The fork depth at which the random ops got a fresh seed. Missing once they were given one.
  std::optional<int> ownSeedDepth;
  /// The files of the weights that calls read from a mapping.
  MappedFiles weightFiles;
};

Program::Program(CompiledProgram compiled, const WeightSource &weights,
                 std::shared_ptr<Device> device, Messenger *messenger) {
  if (compiled.plan.rankCount > 1 && !messenger)
    fail("this code is one of {} parts of a program, and cannot run alone",
         compiled.plan.rankCount);
  LoadedCode code = device->loadCode(compiled.machineCode, compiled.plan.kernels);
  std::vector<Buffer> globals(compiled.plan.globalCount);
  Environment environment{std::move(compiled.plan), std::move(code), messenger, std::move(globals)};
  state.reset(new State{std::move(device), std::move(environment)});

  // What loading computes serves all later calls, whatever mode they are in.
  DefaultFloatMode floatMode;
  auto watchWeight = [&](const WeightSpec &spec) {
    HostTensor weight = weights(spec);
    state->weightFiles.add(weight.data);
    return weight;
  };
  state->weightFiles.read(
      [&] { Interpreter(state->environment).load(*state->device, watchWeight); });
  state->weightFiles.dropUnused();
  // The globals hold the literals that calls need.
  state->environment.plan.literals.clear();
  if (getPlan().randomState >= 0) {
    state->writeSeed(makeFreshSeed());
    // The replays of a caller's graph do not wait for our work.
    state->device->wait();
    if (!getPlan().seedsItself)
      state->ownSeedDepth = getForkDepth();
  }
}

Program::~Program() = default;

void Program::setSeed(uint64_t seed) {
  if (getPlan().randomState < 0)
    return;
  std::lock_guard lock(state->stateMutex);
  state->writeSeed(seed);
  state->ownSeedDepth.reset();
}

bool Program::wantsSeed(size_t function) const {
  const Plan &plan = getPlan();
  return !plan.seedsItself &&
         std::ranges::any_of(plan.functions.at(function).routine.code, [&](Instruction step) {
           return step.opcode == Opcode::LoadGlobal && step.y == plan.randomState;
         });
}

const Plan &Program::getPlan() const { return state->environment.plan; }

Device &Program::getDevice() const { return *state->device; }

/// Checks the inputs against the signature.
static SymbolValues bindInputs(const Signature &signature, const std::vector<HostTensor> &inputs) {
  SymbolValues symbols;
  bindSymbols(signature, inputs, symbols);
  for (size_t number = 0; number < inputs.size(); ++number)
    if (signature.inputs[number].kind != ValueKind::None && !inputs[number].data)
      fail("input {} of '{}' is missing", number, signature.name);
  return symbols;
}

/// Calls `wrap(number, type, data)` for each result that is not None.
template <typename Tensor, typename Wrap>
static std::vector<Tensor> collectResults(const Function &function, const Interpreter &interpreter,
                                          Wrap wrap) {
  std::vector<Tensor> results(function.signature.results.size());
  auto returned = function.routine.results.begin();
  for (size_t number = 0; number < results.size(); ++number) {
    if (function.signature.results[number] != ValueKind::None) {
      results[number] =
          wrap(number, interpreter.getType(*returned), interpreter.getData(*returned));
      ++returned;
    }
  }
  return results;
}

std::vector<HostTensor> Program::call(size_t function, const std::vector<HostTensor> &inputs,
                                      CallObserver *observer, Device *device) {
  const Function &called = getPlan().functions.at(function);
  Device &runner = state->chooseDevice(device);
  SymbolValues symbols = bindInputs(called.signature, inputs);
  std::vector<HostTensor> results;
  state->withFrame([&](Frame &frame) {
    for (size_t number = 0; number < inputs.size(); ++number)
      frame.inputs.push_back(called.signature.inputs[number].kind == ValueKind::Tensor
                                 ? runner.upload(inputs[number])
                                 : inputs[number].data);
    frame.interpreter.call(runner, called, symbols, frame.inputs, observer, CallerMemory::Host);
    for (size_t number = 0; number < inputs.size(); ++number)
      if (const auto &[type, data] = inputs[number];
          called.signature.inputs[number].isWritten && !runner.usesHostMemory)
        runner.copyToHost(data.get(), frame.inputs[number].get(), type.getByteCount());
    results = collectResults<HostTensor>(called, frame.interpreter,
                                         [&](size_t, HostType type, const Buffer &data) {
                                           return runner.download(std::move(type), data);
                                         });
  });
  return results;
}

static bool isGiven(const DeviceTensor &tensor) {
  return tensor.data || std::ranges::count(tensor.type.sizes, 0) > 0;
}

static void requireDevices(const Signature &signature, const std::vector<DeviceTensor> &inputs,
                           DeviceId device) {
  for (size_t number = 0; number < std::min(inputs.size(), signature.inputs.size()); ++number) {
    ValueKind kind = signature.inputs[number].kind;
    DeviceId expected = kind == ValueKind::Scalar ? DeviceId() : device;
    if (kind != ValueKind::None && isGiven(inputs[number]) && inputs[number].device != expected)
      fail(ErrorKind::Usage, "input {} is on {}, but '{}' takes it on {}", number,
           inputs[number].device, signature.name, expected);
  }
}

std::vector<DeviceTensor> Program::callOnDevice(size_t function,
                                                const std::vector<DeviceTensor> &inputs,
                                                CallObserver *observer, Device *device) {
  const Function &called = getPlan().functions.at(function);
  Device &runner = state->chooseDevice(device);
  requireDevices(called.signature, inputs, runner.id);
  // Binding reads the elements only of scalars, which are in the host's memory.
  std::byte noElements{};
  std::vector<HostTensor> described;
  for (const DeviceTensor &input : inputs)
    described.push_back(
        {input.type, !input.data && isGiven(input) ? Buffer(Buffer(), &noElements) : input.data});
  SymbolValues symbols = bindInputs(called.signature, described);
  std::vector<DeviceTensor> results;
  state->withFrame([&](Frame &frame) {
    for (const DeviceTensor &input : inputs)
      frame.inputs.push_back(input.data);
    frame.interpreter.call(runner, called, symbols, frame.inputs, observer, CallerMemory::Device);
    auto deliver = [&](size_t number, const HostType &type, const Buffer &data) {
      if (called.signature.results[number] == ValueKind::Scalar)
        return DeviceTensor{type, runner.download(type, data).data};
      Buffer provided = frame.interpreter.getProvided(number);
      if (!provided && observer)
        provided = observer->provideResult(number, type.getByteCount());
      if (provided && provided != data)
        runner.copyWithin(provided.get(), data.get(), type.getByteCount());
      return DeviceTensor{type, provided ? provided : data, runner.id};
    };
    results = collectResults<DeviceTensor>(called, frame.interpreter, deliver);
  });
  return results;
}

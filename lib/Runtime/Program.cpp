#include "rushlight/Runtime/Program.h"

#include "Interpreter.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/FloatMode.h"
#include "rushlight/Support/Forks.h"

#include <algorithm>
#include <cstring>
#include <random>

using namespace rushlight;

namespace {
/// Makes calls that share a state take turns.
class Turns {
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
} // namespace

uint64_t rushlight::makeFreshSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

struct Program::State {
  void writeSeed(uint64_t seed) {
    std::memcpy(environment.globals[environment.plan.randomState].get(), &seed, sizeof(seed));
  }

  /// A child would otherwise repeat the numbers of its parent and its siblings.
  void reseedAfterFork() {
    if (!ownSeedDepth || *ownSeedDepth == getForkDepth())
      return;
    writeSeed(makeFreshSeed());
    ownSeedDepth = getForkDepth();
  }

  Environment environment;
  std::shared_ptr<ThreadPool> pool;
  /// Each call at a time has an interpreter to itself.
  std::vector<std::unique_ptr<Interpreter>> idle;
  Turns turns;
  /// The fork depth at which the random ops got a fresh seed. Missing once they were given one.
  std::optional<int> ownSeedDepth;
  /// The files of the weights that calls read from a mapping.
  MappedFiles weightFiles;
};

Program::Program(CompiledProgram compiled, const WeightSource &weights,
                 std::shared_ptr<ThreadPool> pool, Messenger *messenger) {
  if (compiled.plan.rankCount > 1 && !messenger)
    fail("this code is one of {} parts of a program, and cannot run alone",
         compiled.plan.rankCount);
  KernelLibrary kernels(compiled.machineCode, compiled.plan.kernels);
  std::vector<Buffer> globals(compiled.plan.globalCount);
  Environment environment{std::move(compiled.plan), kernels, messenger, std::move(globals)};
  state.reset(new State{std::move(environment), std::move(pool)});
  // What loading computes serves all later calls, whatever mode they are in.
  DefaultFloatMode floatMode;
  state->weightFiles.read([&] {
    Interpreter(state->environment)
        .load(
            [&](const WeightSpec &spec) {
              HostTensor weight = weights(spec);
              state->weightFiles.add(weight.data);
              return weight;
            },
            *state->pool);
  });
  state->weightFiles.dropUnused();
  // The globals hold those that calls need.
  state->environment.plan.literals.clear();
  if (getPlan().randomState >= 0) {
    state->writeSeed(makeFreshSeed());
    if (!getPlan().seedsItself)
      state->ownSeedDepth = getForkDepth();
  }
}

// The programs that stay may need far less.
Program::~Program() { releaseIdleMemory(); }

void Program::setSeed(uint64_t seed) {
  if (getPlan().randomState < 0)
    return;
  std::lock_guard turn(state->turns);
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

std::vector<HostTensor> Program::call(size_t function, const std::vector<HostTensor> &inputs,
                                      CallObserver *observer, ThreadPool *pool) {
  std::unique_lock turn(state->turns, std::defer_lock);
  if (getPlan().hasState) {
    turn.lock();
    state->reseedAfterFork();
  }
  std::unique_ptr<Interpreter> interpreter;
  if (std::lock_guard lock(getBookkeepingMutex()); !state->idle.empty()) {
    interpreter = std::move(state->idle.back());
    state->idle.pop_back();
  }
  if (!interpreter)
    interpreter = std::make_unique<Interpreter>(state->environment);
  std::vector<HostTensor> results;
  state->weightFiles.read([&] {
    results = interpreter->call(getPlan().functions.at(function), inputs, observer,
                                pool ? *pool : *state->pool);
  });
  std::lock_guard lock(getBookkeepingMutex());
  state->idle.push_back(std::move(interpreter));
  return results;
}

#include "rushlight/Runtime/Program.h"

#include "Forks.h"
#include "Interpreter.h"
#include "rushlight/Runtime/WatchedFile.h"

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

struct Program::State {
  Environment environment;
  /// Each call at a time has an interpreter, and so an arena, to itself.
  std::vector<std::unique_ptr<Interpreter>> idle;
  Turns turns;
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
  Environment environment{std::move(compiled.plan), kernels, std::move(pool), messenger,
                          std::move(globals)};
  state.reset(new State{std::move(environment)});
  state->weightFiles.read([&] {
    Interpreter(state->environment).load([&](const WeightSpec &spec) {
      HostTensor weight = weights(spec);
      state->weightFiles.add(weight.data);
      return weight;
    });
  });
  state->weightFiles.dropUnused();
  // The globals hold those that calls need.
  state->environment.plan.literals.clear();
}

Program::~Program() = default;

const Plan &Program::getPlan() const { return state->environment.plan; }

std::vector<HostTensor> Program::call(size_t function, const std::vector<HostTensor> &inputs,
                                      CallObserver *observer) {
  std::unique_lock turn(state->turns, std::defer_lock);
  if (getPlan().hasState)
    turn.lock();
  std::unique_ptr<Interpreter> interpreter;
  if (std::lock_guard lock(getBookkeepingMutex()); !state->idle.empty()) {
    interpreter = std::move(state->idle.back());
    state->idle.pop_back();
  }
  if (!interpreter)
    interpreter = std::make_unique<Interpreter>(state->environment);
  std::vector<HostTensor> results;
  state->weightFiles.read(
      [&] { results = interpreter->call(getPlan().functions.at(function), inputs, observer); });
  std::lock_guard lock(getBookkeepingMutex());
  state->idle.push_back(std::move(interpreter));
  return results;
}

#include "rushlight/Runtime/Program.h"

#include "Interpreter.h"

#include <mutex>

using namespace rushlight;

struct Program::State {
  Environment environment;
  /// Each call at a time has an interpreter, and so an arena, to itself.
  std::vector<std::unique_ptr<Interpreter>> idle;
  std::mutex idleMutex, stateMutex;
};

Program::Program(CompiledProgram compiled, const WeightSource &weights,
                 std::shared_ptr<ThreadPool> pool) {
  KernelLibrary kernels(compiled.machineCode, compiled.plan.kernels);
  std::vector<Buffer> globals(compiled.plan.globalCount);
  state.reset(new State{{std::move(compiled.plan), kernels, std::move(pool), std::move(globals)}});
  Interpreter(state->environment).load(weights);
  // The globals hold those that calls need.
  state->environment.plan.literals.clear();
}

Program::~Program() = default;

const Plan &Program::getPlan() const { return state->environment.plan; }

std::vector<HostTensor> Program::call(size_t function, const std::vector<HostTensor> &inputs,
                                      LaunchObserver *observer) {
  std::unique_lock turn(state->stateMutex, std::defer_lock);
  if (getPlan().hasState)
    turn.lock();
  std::unique_ptr<Interpreter> interpreter;
  if (std::lock_guard lock(state->idleMutex); state->idle.empty()) {
    interpreter = std::make_unique<Interpreter>(state->environment);
  } else {
    interpreter = std::move(state->idle.back());
    state->idle.pop_back();
  }
  std::vector<HostTensor> results =
      interpreter->call(getPlan().functions.at(function), inputs, observer);
  std::lock_guard lock(state->idleMutex);
  state->idle.push_back(std::move(interpreter));
  return results;
}

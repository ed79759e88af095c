#pragma once

#include "Aliases.h"
#include "CoreGraph.h"
#include "Entry/Literals.h"
#include "Entry/SourceProgram.h"
#include "Entry/State.h"
#include "Failure.h"
#include "Observer.h"
#include "Rules.h"

#include "rushlight/Trace/Trace.h"

#include <deque>

namespace rushlight::trace {

/// What the traces of all entry functions share.
struct ModuleTrace {
  ModuleTrace(mlir::ModuleOp module, const TraceOptions &options)
      : options(options), program(module) {}

  const TraceOptions &options;
  SourceProgram program;
  Rules rules;
  Literals literals;
  StateUses stateUses;
  /// An op may run many times, and warns only once.
  llvm::DenseSet<Operation *> warnedOps;
};

/// Evaluates one call of an entry function. Rules throw Error; the interpreter adds the op and the
/// calls that led to it, and throws Failure.
class Interpreter {
public:
  Interpreter(ModuleTrace &moduleTrace, CoreGraph &graph)
      : moduleTrace(moduleTrace), graph(graph), state(graph, moduleTrace.stateUses), aliases(graph),
        probes(moduleTrace.options.returns) {}

  ModuleTrace &moduleTrace;
  CoreGraph &graph;
  State state;
  Aliases aliases;
  Probes probes;

  Values call(FuncOp function, const Values &arguments);
  /// Runs a block in the current call, and gives the operands of its terminator.
  Values run(mlir::Block &block, const Values &arguments = {});
  void execute(Operation *op);

  Value get(mlir::Value value);
  Values get(mlir::ValueRange values);

  void set(mlir::Value value, Value held) { frames.back().values[value] = std::move(held); }

  /// Evaluates a value that is declared directly in the module, once and only when it is needed.
  Value getDeclared(mlir::Value value);
  /// Runs the program's initializers, unless that has begun already.
  void initializeGlobals();

private:
  struct Frame {
    /// Null outside functions.
    FuncOp function;
    /// The op that made the call; null for the entry.
    Operation *caller = nullptr;
    /// The path of `self`, if the function is a method.
    std::string path;
    llvm::DenseMap<mlir::Value, Value> values;

    Probes::Call getCall() const {
      return {.function = function, .path = path, .isEntry = !caller};
    }
  };
  class FrameScope;

  Values evaluate(const Rule &rule, Operation *op);
  std::optional<Step> beginStep(const Rule &rule, Operation *op);
  void countStep();
  void propagateWrites();
  Failure explain(const Rule &rule, Operation *op, std::string_view cause);

  std::deque<Frame> frames;
  llvm::DenseMap<mlir::Value, Value> declared;
  Operation *currentOp = nullptr;
  int64_t depth = 0, steps = 0;
  /// How many steps that observers have been told of are under way.
  size_t observedDepth = 0;
  bool areGlobalsInitialized = false;
};

} // namespace rushlight::trace

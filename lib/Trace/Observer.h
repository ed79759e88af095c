#pragma once

#include "Entry/SourceProgram.h"
#include "Probes.h"
#include "Rules.h"

namespace rushlight::trace {

struct Argument;

/// One evaluation of an op in a function. The ops of a Linalg body are part of their op's step.
struct Step {
  Operation *op;
  const Rule &rule;
  Values operands;
  Probes::Call call;
  /// How many steps are under way around it.
  size_t depth;

  /// Whether further steps do its work, as for a call, a branch or a loop.
  bool isCompound() const;
  /// What `--return` calls a result: `%5`, or `layers.0/%5` inside a call.
  std::string getName(mlir::OpResult result) const;
};

/// Follows a trace. An entry, and the body of a run-time loop, may be traced more than once.
class Observer {
public:
  virtual ~Observer() = default;

  virtual void begin(Interpreter &interpreter, const Entry &entry,
                     const std::vector<Argument> &arguments) {}
  virtual void enter(Interpreter &interpreter, const Step &step) {}
  /// Left out for a step that fails, or within which the trace ends.
  virtual void leave(Interpreter &interpreter, const Step &step, const Values &results) {}
  /// It may add results.
  virtual void end(Interpreter &interpreter, Values &results) {}
};

} // namespace rushlight::trace

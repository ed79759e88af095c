#pragma once

#include "Values.h"

namespace rushlight::trace {

/// Captures the values that `--return` names, each the first time its op runs.
class Probes {
public:
  /// Thrown to end the trace once every value is captured.
  struct AllCaptured {};

  /// The call in which an op runs.
  struct Call {
    FuncOp function;
    /// The path of its `self`, or empty.
    llvm::StringRef path;
    bool isEntry;
  };

  /// Throws Error if a name is malformed.
  explicit Probes(const std::vector<std::string> &names);

  bool areWanted() const { return !probes.empty(); }
  /// The results of an op that are still wanted, each with the number of the name that wants it.
  using Matches = std::vector<std::pair<size_t, mlir::OpResult>>;
  Matches match(Operation *op, Call call) const;
  void observe(Operation *op, const Values &results, Call call);
  /// The values, in the order of their names. Throws Error if one was never seen.
  Values getCaptured() const;

private:
  struct Probe {
    std::string text;
    /// Either a line, or a result's name and, outside the entry function, its call.
    unsigned line = 0;
    std::string call, result;
    std::optional<Values> captured;
  };

  std::vector<Probe> probes;
};

/// How `--return` could name the last tensor that a cut-off function computes; empty if there is
/// none.
std::string suggestProbe(FuncOp function);

} // namespace rushlight::trace

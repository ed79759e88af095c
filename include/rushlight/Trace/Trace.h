#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include <functional>
#include <map>
#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace rushlight {

struct TraceOptions {
  /// The entry functions. Empty means the default one.
  std::vector<std::string> functions;
  /// Values to return in place of the results: `%N`, `%N#K`, `line:L` or `path/%N`. The trace stops
  /// after the last of them and keeps no writes. Names need `ReadOptions::keepResultNames`.
  std::vector<std::string> returns;
  /// Types, by input number, for inputs whose rank or dtype the program leaves out.
  std::map<int, HostType> inputTypes;
  /// The type of a weight that the program declares none for, if a weight file has it.
  std::function<std::optional<HostType>(const std::string &key)> findWeightType;
};

/// Evaluates the entry functions, replacing each op with the primitives its definition records.
/// In:    A module from `torch::readProgram`.
/// Out:   One function for each entry, in order, holding only `core` primitives and with the
///        attributes that CoreDialect.h lists. Each is followed by the bodies of its run-time
///        branches and loops. Nothing is simplified, and dead ops remain.
/// Fails: With a list of all the ops that have no definition, or at the first op whose operands
///        break a precondition. The module is then unchanged.
std::unique_ptr<mlir::Pass> createTracePass(TraceOptions options = {});

} // namespace rushlight

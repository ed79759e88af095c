#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include <functional>
#include <map>
#include <memory>

namespace mlir {
class Pass;
} // namespace mlir

namespace rushlight {

namespace trace {
class Observer;
} // namespace trace

/// Whether an op is recorded whole beside its primitives, as WholeOps.h describes. Only an op that
/// is kept `Always` may lack a definition, and it is an error if such an op cannot be recorded.
enum class Keeping { Never, IfPossible, Always };

/// The name of the state that random numbers are drawn from.
constexpr const char *randomStateName = "random state";

/// On a keyed constant of signless bytes: its weight is stored as u8.
constexpr const char *unsignedAttrName = "rushlight.unsigned";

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
  /// Whether naming no function means all public ones, or all public methods of the root module.
  bool takesAllPublic = false;
  /// Takes today's name of an op, such as `aten.linear`. Null keeps none.
  std::function<Keeping(std::string_view name)> keeps;
  /// See Debug.h.
  std::vector<std::shared_ptr<trace::Observer>> observers;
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

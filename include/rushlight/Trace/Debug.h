/// Traces that serve to find a fault. All need a module that was read with `keepResultNames`.
#pragma once

#include "rushlight/Trace/Survey.h"
#include "rushlight/Trace/Trace.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace rushlight {

/// The name of an argument in the text, without its `%`, or nothing.
using ArgumentNamer = std::function<std::string(mlir::BlockArgument)>;

/// Reads an op's own location, such as `loc("self.encoder.layer.3"("bert.py":41:1))`.
ModelPlace findModelPlace(mlir::Location location);

/// Makes a call fail at the first op that turns finite operands into NaN or infinity, or infinite
/// ones into NaN. With `followsGivenNaN`, a NaN in a result that came from an input or a weight is
/// blamed on the first op that passes one on. It fills in `suspects` by entry.
std::shared_ptr<trace::Observer> createFiniteChecker(std::map<std::string, Suspects> &suspects,
                                                     bool followsGivenNaN);

/// Adds each tensor that an entry computes to its results, and lists them in `kept` by entry.
std::shared_ptr<trace::Observer> createValueKeeper(std::map<std::string, KeptValues> &kept,
                                                   ArgumentNamer getName);

/// Its entries are `options.functions`, else the default one, else all that nothing calls. Throws
/// Error if one that is named does not exist.
ProgramSurvey surveyProgram(mlir::ModuleOp module, const TraceOptions &options);

/// Traces the one function that `options` names, and leaves `module` as it is. Gives what the trace
/// pass would, or null if `survey.failure` is set.
mlir::OwningOpRef<mlir::ModuleOp> surveyEntry(mlir::ModuleOp module, TraceOptions options,
                                              const ArgumentNamer &getName, EntrySurvey &survey);

struct Extraction {
  /// The name to give `--function`; empty if it is the default.
  std::string function;
  /// Whether the op that gives the last value fails, as it does in the original.
  bool fails = false;
};

/// Cuts `module` down to a program whose entry takes the same inputs, and returns the values of
/// `options.returns`. It reports a fault as a diagnostic, and then gives nothing.
std::optional<Extraction> extractValues(mlir::ModuleOp module, TraceOptions options);

} // namespace rushlight

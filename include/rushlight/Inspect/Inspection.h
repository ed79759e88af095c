/// Looking into a program without running it.
#pragma once

#include "rushlight/Driver/Compile.h"
#include "rushlight/Trace/Survey.h"

namespace rushlight {

/// One rank's part of an entry.
struct RankFigures {
  /// Of the weights that it loads, what stays in memory of them, and what a call works in.
  SymInt weightBytes, loadedBytes, arenaBytes;
  SymInt flops;
  int64_t weights = 0, exchanges = 0, sentMessages = 0, receivedMessages = 0;
  SymInt sentBytes, receivedBytes;
};

/// What compiling an entry tells.
struct EntryFigures {
  Signature signature;
  /// `None` for a result that is.
  std::vector<std::string> resultTypes;
  std::vector<int> unusedInputs;
  /// Those that some result depends on.
  std::vector<WeightSpec> weights;

  /// Of the program as it is written. Matmuls include convolutions and attention.
  SymInt matmulFlops, otherFlops;
  /// If so, the figures count the costlier side of each branch, and one trip of each loop.
  bool hasRuntimeControl = false;

  /// What stays in memory after loading, what a call works in, and what it returns.
  SymInt loadedBytes, arenaBytes, resultBytes;
  int64_t kernels = 0, launches = 0;
  /// Empty unless the options name several ranks.
  std::vector<RankFigures> ranks;
};

struct InspectedEntry {
  std::string name;
  /// The values at which the figures end, if that is before the function does.
  std::vector<std::string> endsAt;
  EntrySurvey trace;
  /// Missing if the trace has a failure.
  std::optional<EntryFigures> figures;
};

struct Inspection {
  ProgramSurvey program;
  /// 0 if the file is whole.
  unsigned cutOffLine = 0;
  std::vector<InspectedEntry> entries;
};

/// Throws Error only if the file cannot be read, or has no function of the given name.
Inspection inspectProgram(const ProgramFile &program, const CompileOptions &options);

} // namespace rushlight

#pragma once

#include "Benchmark.h"
#include "Comparison.h"
#include "rushlight/Driver/Compile.h"

namespace rushlight::tool {

enum class Command { Run, Bench, Compile, Inspect, Extract };

/// What `compile` writes, and where it puts weights.
enum class Format { Rush, Torch, Linalg, StableHLO, Tosa, LLVM, Assembly, Ptx };
enum class WeightMode { External, Inline, Arguments };

struct Options {
  Command command = Command::Run;
  std::string program;
  CompileOptions compile;
  /// `cpu`, or the name of a GPU. Empty if the program's code decides.
  std::string device;
  int threads = 0;

  /// The values of the flags that may repeat, as they were typed.
  std::vector<std::string> inputs, sizes, parameters, outputs, expectedOutputs;
  /// Present if what is not given may be random.
  std::optional<uint64_t> inputSeed, weightSeed;
  /// For the program's own random ops.
  std::optional<uint64_t> seed;
  bool preloadsWeights = false;

  /// The files that `compile` writes.
  std::string compiledPath, externalizedPath;
  /// Missing if a `.rush` file keeps what it has, and any other program leaves its weights outside.
  std::optional<WeightMode> weightMode;
  Format format = Format::Rush;
  std::vector<std::string> legalOps;

  bool checksFinite = false;
  /// The files of `--dump-values`, `--graph`, and `extract`'s `-o`. Empty if there is none.
  std::string dumpPath, graphPath, extractPath;
  bool inspectsAsJson = false;

  int64_t maxPrintedElements = 1024;
  Tolerances tolerances;
  BenchmarkOptions benchmark;
};

/// Takes the arguments after the program's name. Gives nothing once it has answered `--help` or
/// `--version`. Throws Error, of the kind `Usage` for a mistake in them.
std::optional<Options> parseCommandLine(const std::vector<std::string> &arguments);

} // namespace rushlight::tool

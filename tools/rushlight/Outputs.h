#pragma once

#include "rushlight/Formats/OutputFiles.h"
#include "rushlight/Runtime/Signature.h"

#include <functional>

namespace rushlight::tool {

/// What one call left behind.
struct Outcome {
  const Signature &signature;
  /// The inputs as they are after the call.
  std::vector<HostTensor> inputs;
  std::vector<HostTensor> results;
};

/// Where the results go, by the values of `--output`. With none, all are printed.
class Outputs {
public:
  /// `checkPath` throws if a file may not be written.
  Outputs(const std::vector<std::string> &specs,
          const std::function<void(const std::string &)> &checkPath);

  /// Throws Error unless there is one output for each result.
  void check(const Signature &signature) const { (void)assignTargets(signature); }

  bool savesInputs() const { return !bundles.empty(); }

  /// Writes every file or none, along with those that `files` holds already.
  void write(const Outcome &outcome, int64_t maxPrintedElements, OutputFiles files = {}) const;

private:
  struct Target {
    enum Action { Discard, Print, Create, Extend };
    Action action;
    std::string path;
  };

  std::vector<Target> assignTargets(const Signature &signature) const;

  std::vector<Target> targets;
  /// Safetensors files, each of which takes all results.
  std::vector<std::string> bundles;
  bool writesDataToStdout = false;
};

/// The lines that `iree-run-module` prints for a result.
std::string formatResult(size_t number, ValueKind kind, const HostTensor &result,
                         int64_t maxElements);

} // namespace rushlight::tool

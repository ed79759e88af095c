#pragma once

#include "rushlight/Runtime/Files/OutputFiles.h"
#include "rushlight/Runtime/Signature.h"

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
  /// Throws if a file cannot be written, or is one of `protectedPaths`.
  Outputs(const std::vector<std::string> &specs, const std::vector<std::string> &protectedPaths);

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

/// Unlike std::filesystem::equivalent, this also compares pipes and devices.
bool isSameFile(const std::string &lhs, const std::string &rhs);

/// The lines that `iree-run-module` prints for a result.
std::string formatResult(size_t number, ValueKind kind, const HostTensor &result,
                         int64_t maxElements);

} // namespace rushlight::tool

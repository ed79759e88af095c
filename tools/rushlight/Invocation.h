#pragma once

#include "CommandLine.h"
#include "Inputs.h"
#include "rushlight/Ranks/Ranks.h"
#include "rushlight/Session/Session.h"

namespace rushlight::tool {

/// What the command adds to a session: the compiler, the inputs on the command line, and the other
/// ranks. Each step checks what it can before the next and slower one, and throws Error.
class Invocation {
public:
  /// Reads the inputs, and opens the program and the weight files.
  explicit Invocation(const Options &options, Ranks *ranks = nullptr);

  const Session &getSession() const { return session; }
  const Inputs &getInputs() const { return inputs; }

  /// Only rank 0 prints and saves.
  int getRank() const { return ranks ? ranks->getRank() : 0; }
  /// Each rank's number, once all have given theirs.
  std::vector<int64_t> meet(int64_t own = 0) const;

  /// Throws unless a file may be written there. An empty path stands for no file.
  void checkOutput(const std::string &path) const;

  CompileOptions getCompileOptions() const;
  void compile(Instruments *instruments);

  const Plan &getPlan() const { return session.getPlan(); }
  /// The one that `--function` names, or else the default.
  size_t chooseFunction() const;
  /// Checks the weights too, so that one run reports all that is missing.
  std::vector<HostTensor> takeInputs(const Signature &signature);
  /// Also seeds the program's random ops.
  Program &load();

private:
  const Options &options;
  Ranks *ranks;
  std::shared_ptr<ThreadPool> pool;
  Inputs inputs;
  Session session;
  /// Those of the command line, for the device that it names.
  CompileOptions targetOptions;
};

} // namespace rushlight::tool

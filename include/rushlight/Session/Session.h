/// The one way from a program's file to a call, under the command, Python and C.
#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Session/BoundWeights.h"
#include "rushlight/Session/CallInputs.h"

namespace rushlight {

/// Takes `cpu`, `cuda:N`, or `cuda` for the default GPU. Throws Error.
runtime::DeviceId parseDevice(std::string_view name);

/// A program and its weights. The steps are to give it weights, to have `file` compiled unless it
/// holds code already, to load it, and to call it. It knows no compiler, so that the C library
/// needs no LLVM. Copies share the source, the data of weights and the loaded program.
class Session {
public:
  explicit Session(ProgramFile file, WeightOptions weightOptions = {})
      : file(std::move(file)), weightOptions(std::move(weightOptions)) {}

  ProgramFile file;
  WeightStore givenWeights;
  WeightOptions weightOptions;
  /// Where `load` puts the program. Without one, the code decides between the CPU and the default
  /// GPU. It is set once the program is loaded.
  std::optional<runtime::DeviceId> device;

  /// Sets `device`, and makes `wanted` ask for code that runs there. That of `file` will do if the
  /// device can run it. Throws Error if the device cannot be used, or `wanted` rules it out.
  void chooseDevice(runtime::DeviceId chosen, BuildOptions &wanted);

  /// Adds to `givenWeights` what a user has written as `[SCOPE=]FILE`. Throws Error.
  void addParameters(const std::string &spec);
  /// For each key: the first of the given weights, else the one inside `file`, else a random one.
  BoundWeights bindWeights() const;
  /// What the compiler needs for the weights that the program declares no type for.
  std::function<std::optional<HostType>(const std::string &key)> getWeightTypeFinder() const;

  // The rest need code.

  const Plan &getPlan() const { return program ? program->getPlan() : file.compiled->plan; }
  /// The place in `Plan::functions` of the one with that name, or else of the default. Throws
  /// Error.
  size_t chooseFunction(std::optional<std::string_view> name) const;

  /// Checks the weights and packs them. `beforeWeight` may show progress, or throw to stop. To free
  /// memory, this uses up the source, the code and the weights, even if it throws Error: load a
  /// copy if they are needed again.
  void load(const std::shared_ptr<ThreadPool> &pool, Messenger *messenger = nullptr,
            const std::function<void(const WeightSpec &)> &beforeWeight = {});
  bool isLoaded() const { return program != nullptr; }

  // These need `load`, and are thread-safe.

  Program &getProgram() const { return *program; }
  /// `Program::call`, on a caller's own memory.
  std::vector<HostTensor> call(size_t function, CallInputs &inputs,
                               CallObserver *observer = nullptr,
                               runtime::Device *runner = nullptr) const;
  /// The same for `Program::callOnDevice`. For a caller's stream, `cuda::openDevice` gives a
  /// runner.
  std::vector<runtime::DeviceTensor> callOnDevice(size_t function, CallInputs &inputs,
                                                  CallObserver *observer = nullptr,
                                                  runtime::Device *runner = nullptr) const;

private:
  /// Throws Error unless the device can run the code.
  std::shared_ptr<runtime::Device> openDevice(const std::shared_ptr<ThreadPool> &pool) const;

  std::shared_ptr<Program> program;
};

} // namespace rushlight

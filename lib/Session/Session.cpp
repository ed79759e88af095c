#include "rushlight/Session/Session.h"

#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Session/DefaultFunction.h"

#include <algorithm>
#include <filesystem>

using namespace rushlight;

void Session::addParameters(const std::string &spec) {
  // Checkpoints often have names such as `epoch=3.safetensors`.
  std::error_code ignored;
  size_t equals = std::filesystem::exists(spec, ignored) ? spec.npos : spec.find('=');
  bool hasScope = equals != spec.npos;
  std::string path = hasScope ? spec.substr(equals + 1) : spec;
  if (path.empty())
    fail(ErrorKind::Usage, "the parameters '{}' name no file; write FILE or SCOPE=FILE", spec);
  givenWeights.addFile(path, hasScope ? spec.substr(0, equals) : "");
}

BoundWeights Session::bindWeights() const {
  WeightStore store = givenWeights;
  for (const auto &[scope, tensor] : file.weights)
    store.add(scope, tensor);
  return {std::move(store), weightOptions};
}

std::function<std::optional<HostType>(const std::string &)> Session::getWeightTypeFinder() const {
  return [weights = std::make_shared<BoundWeights>(bindWeights())](const std::string &key) {
    return weights->getStore().findType(key);
  };
}

size_t Session::chooseFunction(std::optional<std::string_view> name) const {
  const std::vector<std::string> &held = file.options.functions;
  size_t number = name ? std::ranges::find(held, *name) - held.begin()
                       : findDefaultFunction(held).value_or(held.size());
  if (number == held.size())
    failToFindFunction(name, held);
  return number;
}

void Session::load(const std::shared_ptr<ThreadPool> &pool, Messenger *messenger,
                   const std::function<void(const WeightSpec &)> &beforeWeight) {
  BoundWeights weights = bindWeights();
  CompiledProgram compiled = std::move(*file.compiled);
  file = {.options = std::move(file.options)};
  givenWeights = {};
  weights.check(compiled.plan.weights);
  auto loadWeight = [&](const WeightSpec &weight) {
    if (beforeWeight)
      beforeWeight(weight);
    return weights.load(weight, *pool);
  };
  program = std::make_shared<Program>(std::move(compiled), loadWeight, runtime::makeCpuDevice(pool),
                                      messenger);
}

std::vector<HostTensor> Session::call(size_t function, CallInputs &inputs, CallObserver *observer,
                                      runtime::Device *device) const {
  std::vector<HostTensor> results = program->call(function, inputs.lend(), observer, device);
  inputs.takeBack();
  return results;
}

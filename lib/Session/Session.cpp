#include "rushlight/Session/Session.h"

#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Session/DefaultFunction.h"
#include "rushlight/Support/Parse.h"
#include "rushlight/Support/Wording.h"

#include <algorithm>
#include <filesystem>

using namespace rushlight;
using runtime::DeviceId;

DeviceId rushlight::parseDevice(std::string_view name) {
  if (name == "cpu")
    return {};
  if (name == cuda::deviceKind)
    return {cuda::deviceKind, cuda::getDefaultGpu()};
  // The form with slashes is IREE's.
  if (std::string_view rest = name; consumePrefix(rest, "cuda://") || consumePrefix(rest, "cuda:"))
    if (std::optional<int> index = parseNumber<int>(rest); index >= 0)
      return {cuda::deviceKind, *index};
  fail(ErrorKind::Usage, "'{}' is no device; the devices are cpu, cuda and cuda:N", name);
}

static void requireRunnable(DeviceId device, const std::string &architecture,
                            std::string_view advice) {
  if (cuda::GpuDescription gpu = cuda::describeGpu(device.index); !cuda::canRun(gpu, architecture))
    fail(ErrorKind::Unsupported, "code for {} cannot run on {} ({}), which is {}; {}", architecture,
         device, gpu.name, gpu.architecture, advice);
}

void Session::chooseDevice(DeviceId chosen, BuildOptions &wanted) {
  std::string_view gpuOption = spellOption("--gpu", "gpu=");
  if (chosen.isCpu()) {
    if (!wanted.gpu.empty())
      fail(ErrorKind::Usage, "code for {} cannot run on the CPU; leave out {}", wanted.gpu,
           gpuOption);
    if (wanted.cpu.empty() && !file.options.gpu.empty())
      wanted.cpu = "host";
  } else if (wanted.gpu.empty()) {
    cuda::GpuDescription gpu = cuda::describeGpu(chosen.index);
    wanted.gpu = cuda::canRun(gpu, file.options.gpu) ? file.options.gpu : gpu.architecture;
  } else {
    requireRunnable(chosen, wanted.gpu, format("leave out {}", gpuOption));
  }
  device = chosen;
}

std::shared_ptr<runtime::Device>
Session::openDevice(const std::shared_ptr<ThreadPool> &pool) const {
  const std::string &architecture = file.options.gpu;
  DeviceId id = device ? *device : parseDevice(architecture.empty() ? "cpu" : cuda::deviceKind);
  if (id.isCpu() != architecture.empty())
    fail(ErrorKind::Unsupported, "code for {} cannot run on {}; compile the program for it",
         architecture.empty() ? "the CPU" : architecture, id);
  if (id.isCpu())
    return runtime::makeCpuDevice(pool);
  requireRunnable(id, architecture,
                  "'rushlight compile FILE --device=cuda -o FILE' compiles it again");
  return cuda::openDevice(id.index);
}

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
  std::shared_ptr<runtime::Device> opened = openDevice(pool);
  device = opened->id;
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
  program =
      std::make_shared<Program>(std::move(compiled), loadWeight, std::move(opened), messenger);
}

std::vector<HostTensor> Session::call(size_t function, CallInputs &inputs, CallObserver *observer,
                                      runtime::Device *runner) const {
  inputs.requireOnCpu();
  std::vector<HostTensor> results = program->call(function, inputs.lend(), observer, runner);
  inputs.takeBack();
  return results;
}

std::vector<runtime::DeviceTensor> Session::callOnDevice(size_t function, CallInputs &inputs,
                                                         CallObserver *observer,
                                                         runtime::Device *runner) const {
  auto results = program->callOnDevice(function, inputs.lendWithDevices(), observer, runner);
  inputs.takeBack();
  return results;
}

#include "Sessions.h"

#include "Console.h"
#include "ExportedProgram.h"
#include "Installation.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"

using namespace rushlight;

Session tool::openSession(const Options &options) {
  const std::string &path = options.program;
  Session session(isExportedProgram(path) ? openExportedProgram(path) : openProgram(path),
                  {.randomSeed = options.weightSeed,
                   .preloads = options.preloadsWeights,
                   .advice = "name a file with --parameters=FILE, or use --random-weights"});
  for (const std::string &spec : options.parameters)
    session.addParameters(spec);
  if (onnx::needsOpening(session.file, session.givenWeights))
    getCompiler().openModel(session.file, path, session.givenWeights);
  return session;
}

CompileOptions tool::chooseTarget(const Options &options, Session &session) {
  CompileOptions compile = options.compile;
  bool runs = options.command == Command::Run || options.command == Command::Bench;
  // With `--gpu`, only a command that runs the program needs the GPU itself.
  bool needsDevice = runs || compile.gpu.empty() || options.device == "cpu";
  if (!options.device.empty() && needsDevice)
    session.chooseDevice(parseDevice(options.device), compile);
  if (options.format == Format::Ptx && compile.gpu.empty() && session.file.options.gpu.empty())
    compile.gpu = format("sm_{}", cuda::minCapability);
  return compile;
}

void tool::checkWeights(const BoundWeights &bound, const std::vector<WeightSpec> &weights) {
  bound.check(weights);
  std::vector<std::string_view> randomKeys;
  for (const WeightSpec &weight : weights)
    if (bound.isRandom(weight))
      randomKeys.push_back(weight.key);
  if (!randomKeys.empty() && !bound.getStore().getOrigins().empty())
    printNote(format("the files lack {} of {}, such as '{}'; those are random", randomKeys.size(),
                     countOf(weights.size(), "weight"), randomKeys.front()),
              /*isOwn=*/true);
}

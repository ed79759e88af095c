#include "Invocation.h"

#include "Console.h"
#include "Installation.h"
#include "LoadingProgress.h"
#include "Sessions.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Support/Diagnostic.h"

#include <malloc.h>

using namespace rushlight;
using namespace rushlight::tool;

Invocation::Invocation(const Options &options, Ranks *ranks)
    : options(options), ranks(ranks), pool(std::make_shared<ThreadPool>(options.threads)),
      inputs(options.inputs, options.sizes, options.inputSeed), session(openSession(options)),
      targetOptions(chooseTarget(options, session)) {
  if (ranks)
    ranks->requireSameProgram(session.file.source,
                              mergeOptions(session.file.options, getCompileOptions()));
}

std::vector<int64_t> Invocation::meet(int64_t own) const {
  return ranks ? ranks->meet(own) : std::vector{own};
}

void Invocation::checkOutput(const std::string &path) const {
  if (path.empty() || getRank() > 0)
    return;
  if (isOrigin(path, session.file, session.givenWeights))
    fail(ErrorKind::Usage, "writing {} would overwrite the program or its weights", path);
  OutputFiles::checkWritable(path);
}

CompileOptions Invocation::getCompileOptions() const {
  CompileOptions compile = targetOptions;
  compile.inputTypes = inputs.getTypes();
  compile.findWeightType = session.getWeightTypeFinder();
  if (ranks)
    compile.placement = ranks->getPlacement();
  if (getRank() > 0)
    compile.remark = [](const std::string &) {};
  return compile;
}

void Invocation::compile(Instruments *instruments) {
  CompileOptions compile = getCompileOptions();
  compile.instruments = instruments;
  compile.usesCache = options.command == Command::Run;
  if (instruments || !holdsCodeFor(session.file, compile, compile.runsHere))
    getCompiler().compileProgram(session.file, compile);
}

size_t Invocation::chooseFunction() const {
  const std::vector<std::string> &named = options.compile.functions;
  return session.chooseFunction(named.empty() ? std::nullopt
                                              : std::optional<std::string_view>(named.front()));
}

std::vector<HostTensor> Invocation::takeInputs(const Signature &signature) {
  std::vector<HostTensor> tensors;
  std::vector<std::string> faults;
  auto attempt = [&](auto step) {
    try {
      step();
    } catch (const Error &error) {
      faults.push_back(format("{}{}", getLabel(error), error.what()));
    }
  };
  attempt([&] { checkWeights(session.bindWeights(), getPlan().weights); });
  attempt([&] { tensors = std::move(inputs).bind(signature, *pool, getRank()); });
  if (!faults.empty())
    throw DiagnosticError(ErrorKind::Other, join(faults, "\n"));
  if (ranks)
    ranks->requireSameCall(signature, tensors);
  return tensors;
}

Program &Invocation::load() {
  // The source, and what the compiler has freed, would otherwise add to the peak.
  session.file.source = {};
  malloc_trim(0);
  LoadingProgress progress(getPlan().weights);
  session.load(pool, ranks, [&](const WeightSpec &weight) { progress.begin(weight); });
  Program &program = session.getProgram();
  if (ranks)
    ranks->shareSeed(program, options.seed);
  else if (options.seed)
    program.setSeed(*options.seed);
  return program;
}

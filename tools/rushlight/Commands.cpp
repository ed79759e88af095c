#include "Commands.h"

#include "Elements.h"
#include "Inputs.h"
#include "Weights.h"
#include "rushlight/Runtime/Program.h"
#include "rushlight/Runtime/ThreadPool.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::tool;

namespace {
/// The steps that lead up to a call. Each checks what it can before the next and slower one.
class Session {
public:
  /// Reads the inputs, and opens the weight files and the program.
  explicit Session(const Options &options)
      : options(options), pool(std::make_shared<ThreadPool>(options.threads)),
        inputs(options.inputs, options.sizes, options.inputSeed),
        weights(options.parameters, options.weightSeed, options.preloadsWeights, *pool),
        file(openProgram(options.program)) {
    weights.addEmbedded(file);
  }

  std::vector<std::string> getReadOnlyPaths() const {
    std::vector<std::string> paths = weights.getPaths();
    paths.push_back(options.program);
    return paths;
  }

  void compile() {
    CompileOptions compile = options.compile;
    compile.inputTypes = inputs.getTypes();
    compile.findWeightType = [&](const std::string &key) {
      return weights.getStore().findType(key);
    };
    compile.usesCache = options.command == Command::Run;
    compileProgram(file, compile);
  }

  const Plan &getPlan() const { return file.compiled->plan; }

  /// The number of the function to call, of which a `.rush` file may hold several.
  size_t selectFunction() const {
    const std::vector<std::string> &held = file.options.functions,
                                   &named = options.compile.functions;
    auto found = std::ranges::find(held, named.empty() ? "forward" : named.front());
    if (found == held.end() && held.size() > 1)
      fail("there is no default function; give --function with one of: {}", join(held, ", "));
    return found == held.end() ? 0 : found - held.begin();
  }

  /// Checks the weights too, so that one run reports all that is missing.
  std::vector<HostTensor> takeInputs(const Signature &signature) {
    std::vector<HostTensor> tensors;
    std::vector<std::string> faults;
    auto attempt = [&](auto step) {
      try {
        step();
      } catch (const Error &error) {
        faults.push_back(asDiagnostic(error.what()));
      }
    };
    attempt([&] { weights.check(getPlan().weights); });
    attempt([&] { tensors = std::move(inputs).bind(signature, *pool); });
    if (!faults.empty())
      throw Error(join(faults, ""));
    return tensors;
  }

  /// Uses up the plan.
  Program load() {
    LoadingProgress progress(getPlan().weights);
    file.source = {};
    auto loadWeight = [&](const WeightSpec &weight) {
      progress.begin(weight);
      return weights.load(weight);
    };
    return {std::move(*file.compiled), loadWeight, pool};
  }

private:
  const Options &options;
  std::shared_ptr<ThreadPool> pool;
  Inputs inputs;
  Weights weights;
  ProgramFile file;
};
} // namespace

static ExitStatus run(const Options &options) {
  Session session(options);
  bool isComparing = !options.expectedOutputs.empty();
  if (isComparing && !options.outputs.empty())
    printNote("--expected_output turns --output off");
  Values expected = parseValues("--expected_output", options.expectedOutputs);
  Outputs outputs(isComparing ? std::vector<std::string>() : options.outputs,
                  session.getReadOnlyPaths());

  session.compile();
  size_t function = session.selectFunction();
  Signature signature = session.getPlan().functions[function].signature;
  outputs.check(signature);
  Outcome outcome{signature, session.takeInputs(signature)};
  Program program = session.load();
  outcome.results = program.call(function, outcome.inputs);

  if (!isComparing) {
    outputs.write(outcome, options.maxPrintedElements);
    return Success;
  }
  std::string failures = listFailures(outcome, expected, options.tolerances);
  constexpr const char *verdict = "[SUCCESS] all function outputs matched their expected values.\n";
  printResult(format("EXEC @{}\n{}", signature.name, failures.empty() ? verdict : failures));
  return failures.empty() ? Success : Fault;
}

static ExitStatus bench(const Options &options) {
  Session session(options);
  Stopwatch compiling;
  session.compile();
  size_t function = session.selectFunction();
  Signature signature = session.getPlan().functions[function].signature;
  BenchmarkReport report{.function = signature.name,
                         .threads = options.threads,
                         .kernels = int(session.getPlan().kernels.size()),
                         .compileMs = compiling.getMilliseconds()};

  printNote("bench implies --random-inputs and --random-weights for whatever is not given");
  std::vector<HostTensor> inputs = session.takeInputs(signature);
  // Mapped files have small pages and may be unaligned, unlike a caller's own arrays.
  for (HostTensor &input : inputs)
    if (input.data)
      input = copyToFreshMemory(input);

  Stopwatch loading;
  Program program = session.load();
  report.loadMs = loading.getMilliseconds();
  report.callMs = timeCalls([&] { program.call(function, inputs); }, options.benchmark);
  printResult(formatReport(std::move(report), options.benchmark.printsJson));
  return Success;
}

ExitStatus tool::execute(const Options &options) {
  if (options.command == Command::Compile)
    return compile(options);
  return options.command == Command::Run ? run(options) : bench(options);
}

#include "Commands.h"

#include "Elements.h"
#include "Inputs.h"
#include "Weights.h"
#include "rushlight/Runtime/Program.h"
#include "rushlight/Runtime/ThreadPool.h"

using namespace rushlight;
using namespace rushlight::tool;

namespace {
/// The steps that lead up to a call. Each checks what it can before the next and slower one.
class Session {
public:
  /// Reads the inputs and opens the weight files.
  explicit Session(const Options &options)
      : options(options), pool(std::make_shared<ThreadPool>(options.threads)),
        inputs(options.inputs, options.sizes, options.inputSeed),
        weights(options.parameters, options.weightSeed, options.preloadsWeights, *pool) {}

  std::vector<std::string> getReadOnlyPaths() const {
    std::vector<std::string> paths = weights.getPaths();
    paths.push_back(options.program);
    return paths;
  }

  CompiledProgram compile() const {
    CompileOptions compile = options.compile;
    compile.inputTypes = inputs.getTypes();
    compile.findWeightType = [&](const std::string &key) {
      return weights.getStore().findType(key);
    };
    return compileFile(options.program, compile);
  }

  /// Checks the weights too, so that one run reports all that is missing.
  std::vector<HostTensor> takeInputs(const Plan &plan) {
    std::vector<HostTensor> tensors;
    std::vector<std::string> faults;
    auto attempt = [&](auto step) {
      try {
        step();
      } catch (const Error &error) {
        faults.push_back(asDiagnostic(error.what()));
      }
    };
    attempt([&] { weights.check(plan.weights); });
    attempt([&] { tensors = std::move(inputs).bind(plan.functions.front().signature, *pool); });
    if (!faults.empty())
      throw Error(join(faults, ""));
    return tensors;
  }

  Program load(CompiledProgram compiled) const {
    LoadingProgress progress(compiled.plan.weights);
    auto loadWeight = [&](const WeightSpec &weight) {
      progress.begin(weight);
      return weights.load(weight);
    };
    return {std::move(compiled), loadWeight, pool};
  }

private:
  const Options &options;
  std::shared_ptr<ThreadPool> pool;
  Inputs inputs;
  Weights weights;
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

  CompiledProgram compiled = session.compile();
  Signature signature = compiled.plan.functions.front().signature;
  outputs.check(signature);
  Outcome outcome{signature, session.takeInputs(compiled.plan)};
  Program program = session.load(std::move(compiled));
  outcome.results = program.call(0, outcome.inputs);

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
  CompiledProgram compiled = session.compile();
  BenchmarkReport report{.function = compiled.plan.functions.front().signature.name,
                         .threads = options.threads,
                         .kernels = int(compiled.plan.kernels.size()),
                         .compileMs = compiling.getMilliseconds()};

  printNote("bench implies --random-inputs and --random-weights for whatever is not given");
  std::vector<HostTensor> inputs = session.takeInputs(compiled.plan);
  // Mapped files have small pages and may be unaligned, unlike a caller's own arrays.
  for (HostTensor &input : inputs)
    if (input.data)
      input = copyToFreshMemory(input);

  Stopwatch loading;
  Program program = session.load(std::move(compiled));
  report.loadMs = loading.getMilliseconds();
  report.callMs = timeCalls([&] { program.call(0, inputs); }, options.benchmark);
  printResult(formatReport(std::move(report), options.benchmark.printsJson));
  return Success;
}

ExitStatus tool::execute(const Options &options) {
  return options.command == Command::Run ? run(options) : bench(options);
}

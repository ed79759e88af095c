#include "Commands.h"

#include "Elements.h"
#include "Inputs.h"
#include "KeptValues.h"
#include "Weights.h"
#include "rushlight/Driver/Extract.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Inspect/Drawing.h"
#include "rushlight/Inspect/InspectionReport.h"
#include "rushlight/Inspect/Profile.h"
#include "rushlight/Inspect/Report.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/Program.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/Diagnostic.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <malloc.h>

using namespace rushlight;
using namespace rushlight::tool;

namespace {
/// The steps that lead up to a call. Each checks what it can before the next and slower one.
class Session {
public:
  /// Reads the inputs, and opens the weight files and the program.
  explicit Session(const Options &options, Ranks *ranks = nullptr)
      : options(options), ranks(ranks), pool(std::make_shared<ThreadPool>(options.threads)),
        inputs(options.inputs, options.sizes, options.inputSeed),
        weights(options.parameters, options.weightSeed, options.preloadsWeights, *pool),
        file(openProgram(options.program)) {
    weights.addEmbedded(file);
    if (ranks)
      ranks->requireSameProgram(file.source, mergeOptions(file.options, getCompileOptions()));
  }

  /// Only rank 0 prints and saves.
  int getRank() const { return ranks ? ranks->getRank() : 0; }
  /// Each rank's number, once all have given theirs.
  std::vector<int64_t> meet(int64_t own = 0) const {
    return ranks ? ranks->meet(own) : std::vector{own};
  }

  /// Throws unless a file may be written there. An empty path stands for no file.
  void checkOutput(const std::string &path) const {
    if (path.empty() || getRank() > 0)
      return;
    if (isOrigin(path, file, weights.getStore()))
      fail(ErrorKind::Usage, "writing {} would overwrite the program or its weights", path);
    OutputFiles::checkWritable(path);
  }

  const ProgramFile &getFile() const { return file; }

  CompileOptions getCompileOptions() const {
    CompileOptions compile = options.compile;
    compile.inputTypes = inputs.getTypes();
    compile.findWeightType = [&](const std::string &key) {
      return weights.getStore().findType(key);
    };
    if (ranks)
      compile.placement = ranks->getPlacement();
    if (getRank() > 0)
      compile.remark = [](const std::string &) {};
    return compile;
  }

  nlohmann::ordered_json describe(const Inspection &inspection) const {
    auto chooseSizes = [&](const Signature &signature) { return inputs.findSizes(signature); };
    return describeInspection(file.source.name, inspection, chooseSizes, weights.getStore());
  }

  void compile(Instruments *instruments = nullptr) {
    CompileOptions compile = getCompileOptions();
    compile.instruments = instruments;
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
        faults.push_back(format("{}{}", getLabel(error), error.what()));
      }
    };
    attempt([&] { weights.check(getPlan().weights); });
    attempt([&] { tensors = std::move(inputs).bind(signature, *pool, getRank()); });
    if (!faults.empty())
      throw DiagnosticError(ErrorKind::Other, join(faults, "\n"));
    if (ranks)
      ranks->requireSameCall(signature, tensors);
    return tensors;
  }

  /// Uses up the plan.
  Program load() {
    LoadingProgress progress(getPlan().weights);
    file.source = {};
    // What the compiler has freed would otherwise add to the peak.
    malloc_trim(0);
    auto loadWeight = [&](const WeightSpec &weight) {
      progress.begin(weight);
      return weights.load(weight);
    };
    return {std::move(*file.compiled), loadWeight, pool, ranks};
  }

  void seed(Program &program) const {
    if (ranks)
      ranks->shareSeed(program, options.seed);
    else if (options.seed)
      program.setSeed(*options.seed);
  }

private:
  const Options &options;
  Ranks *ranks;
  std::shared_ptr<ThreadPool> pool;
  Inputs inputs;
  Weights weights;
  ProgramFile file;
};
} // namespace

static ExitStatus run(const Options &options, Ranks *ranks) {
  Session session(options, ranks);
  bool reports = session.getRank() == 0;
  bool isComparing = !options.expectedOutputs.empty();
  if (isComparing && !options.outputs.empty())
    printNote("--expected_output turns --output off");
  Values expected = reports ? parseValues("--expected_output", options.expectedOutputs) : Values();
  Outputs outputs(isComparing || !reports ? std::vector<std::string>() : options.outputs,
                  [&](const std::string &path) { session.checkOutput(path); });
  session.checkOutput(options.dumpPath);

  Instruments instruments{.checksFinite = options.checksFinite,
                          .keepsValues = !options.dumpPath.empty()};
  session.compile(instruments.checksFinite || instruments.keepsValues ? &instruments : nullptr);
  size_t function = session.selectFunction();
  Signature signature = session.getPlan().functions[function].signature;
  const KeptValues &kept = instruments.keptValues[signature.name];
  signature.results.resize(reports ? signature.results.size() - kept.names.size() : 0);
  outputs.check(signature);
  Outcome outcome{signature, session.takeInputs(signature)};
  Program program = session.load();
  session.seed(program);
  MappedFiles inputFiles;
  for (const HostTensor &input : outcome.inputs)
    inputFiles.add(input.data);
  inputFiles.read([&] { outcome.results = program.call(function, outcome.inputs); });
  // Nothing is written until every rank has got through the call.
  if (session.meet(outputs.savesInputs() || !expected.writtenInputs.empty())[0] && ranks)
    ranks->collectWrittenInputs(signature, outcome.inputs);
  if (!reports)
    return Success;
  OutputFiles files;
  if (instruments.keepsValues)
    takeKeptValues(kept, outcome.results, files.create(options.dumpPath));
  if (instruments.checksFinite)
    noteNonFiniteResults(outcome);

  if (!isComparing) {
    outputs.write(outcome, options.maxPrintedElements, std::move(files));
    return Success;
  }
  files.commit();
  std::string failures = listFailures(outcome, expected, options.tolerances);
  constexpr const char *verdict = "[SUCCESS] all function outputs matched their expected values.\n";
  printResult(format("EXEC @{}\n{}", signature.name, failures.empty() ? verdict : failures));
  return failures.empty() ? Success : Fault;
}

static ExitStatus bench(const Options &options, Ranks *ranks) {
  Session session(options, ranks);
  const BenchmarkOptions &timing = options.benchmark;
  session.checkOutput(timing.tracePath);
  Instruments instruments{.describesLaunches = timing.printsProfile || !timing.tracePath.empty()};
  Stopwatch compiling;
  session.compile(instruments.describesLaunches ? &instruments : nullptr);
  size_t function = session.selectFunction();
  Signature signature = session.getPlan().functions[function].signature;
  BenchmarkReport report{.function = signature.name,
                         .threads = options.threads,
                         .kernels = int(session.getPlan().kernels.size()),
                         .compileMs = compiling.getMilliseconds()};

  printNote("bench implies --random-inputs and --random-weights for whatever is not given");
  std::vector<HostTensor> inputs = session.takeInputs(signature);
  // Mapped files have small pages and may be unaligned, unlike a caller's own arrays.
  for (size_t number = 0; number < inputs.size(); ++number)
    if (inputs[number].data && signature.inputs[number].isHeldBy(session.getRank()))
      inputs[number] = copyToFreshMemory(inputs[number]);

  Stopwatch loading;
  Program program = session.load();
  session.seed(program);
  report.loadMs = loading.getMilliseconds();
  auto follow = [&](bool goesOn) { return session.meet(goesOn)[0] != 0; };
  std::optional<Profile> profile;
  if (instruments.describesLaunches) {
    profile.emplace(program.getPlan(), function, std::move(instruments.launches[signature.name]));
    report.callMs = timeCalls([&] { profile->call(program, inputs); }, timing,
                              [&] { profile->keepCall(); }, follow);
  } else {
    report.callMs = timeCalls([&] { program.call(function, inputs); }, timing, [] {}, follow);
  }
  report.peakBytes = session.meet(getPeakBytes());
  if (session.getRank() > 0)
    return Success;

  OutputFiles files;
  if (!timing.tracePath.empty())
    files.create(timing.tracePath).append(profile->formatTrace());
  if (timing.printsJson) {
    nlohmann::ordered_json object = toJson(std::move(report));
    if (timing.printsProfile)
      object["profile"] = profile->toJson();
    printResult(formatJson(object));
  } else {
    printResult(formatReport(std::move(report), timing.timeUnit) +
                (timing.printsProfile ? profile->formatTable() : ""));
  }
  files.commit();
  return Success;
}

static std::string drawEntry(const Inspection &inspection, const std::string &path) {
  if (inspection.entries.empty())
    fail("--graph: the program has no function to draw");
  const InspectedEntry &entry = inspection.entries.front();
  if (inspection.entries.size() > 1)
    printNote(format("the graph is that of '{}'; --function names another", entry.name));
  std::string drawing = drawFlow(entry.name, entry.trace.flow);
  return path.ends_with(".svg") ? renderSvg(drawing) : drawing;
}

static ExitStatus inspect(const Options &options) {
  Session session(options);
  session.checkOutput(options.graphPath);
  Inspection inspection = inspectProgram(session.getFile(), session.getCompileOptions());
  nlohmann::ordered_json report = session.describe(inspection);
  printResult(options.inspectsAsJson ? formatJson(report) : formatInspection(report));
  OutputFiles files;
  if (!options.graphPath.empty())
    files.create(options.graphPath).append(drawEntry(inspection, options.graphPath));
  files.commit();
  return Success;
}

static ExitStatus extract(const Options &options) {
  Session session(options);
  std::string path = options.extractPath == "-" ? "" : options.extractPath;
  session.checkOutput(path);
  auto [text, notes] = extractProgram(session.getFile(), session.getCompileOptions());
  for (const std::string &note : notes)
    printNote(note);
  OutputFiles files;
  path.empty() ? printResult(text) : files.create(path).append(stripFolders(text));
  files.commit();
  return Success;
}

ExitStatus tool::execute(const Options &options, Ranks *ranks) {
  if (options.command == Command::Inspect)
    return inspect(options);
  if (options.command == Command::Extract)
    return extract(options);
  if (options.command == Command::Compile)
    return compile(options);
  return options.command == Command::Run ? run(options, ranks) : bench(options, ranks);
}

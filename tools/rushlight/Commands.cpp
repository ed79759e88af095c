#include "Commands.h"

#include "Installation.h"
#include "Invocation.h"
#include "KeptValues.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Inspect/Profile.h"
#include "rushlight/Inspect/Report.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Runtime/WatchedFile.h"

#include <nlohmann/json.hpp>

using namespace rushlight;
using namespace rushlight::tool;

static ExitStatus run(const Options &options, Ranks *ranks) {
  Invocation invocation(options, ranks);
  bool reports = invocation.getRank() == 0;
  bool isComparing = !options.expectedOutputs.empty();
  if (isComparing && !options.outputs.empty())
    printNote("--expected_output turns --output off");
  Values expected = reports ? parseValues("--expected_output", options.expectedOutputs) : Values();
  Outputs outputs(isComparing || !reports ? std::vector<std::string>() : options.outputs,
                  [&](const std::string &path) { invocation.checkOutput(path); });
  invocation.checkOutput(options.dumpPath);

  Instruments instruments{.checksFinite = options.checksFinite,
                          .keepsValues = !options.dumpPath.empty()};
  invocation.compile(instruments.checksFinite || instruments.keepsValues ? &instruments : nullptr);
  size_t function = invocation.chooseFunction();
  Signature signature = invocation.getPlan().functions[function].signature;
  const KeptValues &kept = instruments.keptValues[signature.name];
  signature.results.resize(reports ? signature.results.size() - kept.names.size() : 0);
  outputs.check(signature);
  Outcome outcome{signature, invocation.takeInputs(signature)};
  Program &program = invocation.load();
  MappedFiles inputFiles;
  for (const HostTensor &input : outcome.inputs)
    inputFiles.add(input.data);
  inputFiles.read([&] { outcome.results = program.call(function, outcome.inputs); });
  // Nothing is written until every rank has got through the call.
  if (invocation.meet(outputs.savesInputs() || !expected.writtenInputs.empty())[0] && ranks)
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

/// Gives what `bench` times. On a GPU the tensors are there already, and it waits for the kernels.
static std::function<void(CallObserver *)> prepareCall(Program &program, size_t function,
                                                       std::vector<HostTensor> inputs) {
  runtime::Device &device = program.getDevice();
  if (device.id.isCpu())
    return [&program, function, inputs = std::move(inputs)](CallObserver *observer) {
      program.call(function, inputs, observer);
    };
  std::vector<runtime::DeviceTensor> placed;
  for (const InputSpec &spec : program.getPlan().functions[function].signature.inputs) {
    const HostTensor &input = inputs[placed.size()];
    if (spec.kind == ValueKind::Tensor)
      placed.push_back({input.type, device.upload(input), device.id});
    else
      placed.push_back({input.type, input.data});
  }
  return [&program, function, placed = std::move(placed)](CallObserver *observer) {
    program.callOnDevice(function, placed, observer);
    program.getDevice().wait();
  };
}

static ExitStatus bench(const Options &options, Ranks *ranks) {
  Invocation invocation(options, ranks);
  const BenchmarkOptions &timing = options.benchmark;
  invocation.checkOutput(timing.tracePath);
  Instruments instruments{.describesLaunches = timing.printsProfile || !timing.tracePath.empty()};
  if (!invocation.getSession().file.compiled)
    getCompiler(); // Loading it is no part of the time to compile.
  Stopwatch compiling;
  invocation.compile(instruments.describesLaunches ? &instruments : nullptr);
  size_t function = invocation.chooseFunction();
  Signature signature = invocation.getPlan().functions[function].signature;
  BenchmarkReport report{.function = signature.name,
                         .threads = options.threads,
                         .kernels = int(invocation.getPlan().kernels.size()),
                         .compileMs = compiling.getMilliseconds()};

  printNote("bench implies --random-inputs and --random-weights for whatever is not given");
  std::vector<HostTensor> inputs = invocation.takeInputs(signature);
  // Mapped files have small pages and may be unaligned, unlike a caller's own arrays.
  for (size_t number = 0; number < inputs.size(); ++number)
    if (inputs[number].data && signature.inputs[number].isHeldBy(invocation.getRank()))
      inputs[number] = copyToFreshMemory(inputs[number]);

  Stopwatch loading;
  Program &program = invocation.load();
  report.loadMs = loading.getMilliseconds();
  if (runtime::DeviceId device = program.getDevice().id; !device.isCpu())
    report.gpu = format("{} ({})", device, cuda::describeGpu(device.index).name);
  auto call = prepareCall(program, function, std::move(inputs));
  auto follow = [&](bool goesOn) { return invocation.meet(goesOn)[0] != 0; };
  std::optional<Profile> profile;
  if (instruments.describesLaunches) {
    profile.emplace(program.getPlan(), function, std::move(instruments.launches[signature.name]));
    report.callMs =
        timeCalls([&] { profile->call(call); }, timing, [&] { profile->keepCall(); }, follow);
  } else {
    report.callMs = timeCalls([&] { call(nullptr); }, timing, [] {}, follow);
  }
  report.peakBytes = invocation.meet(getPeakBytes());
  if (invocation.getRank() > 0)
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
  std::string drawing = getCompiler().drawFlow(entry.name, entry.trace.flow);
  return path.ends_with(".svg") ? getCompiler().renderSvg(drawing) : drawing;
}

static ExitStatus inspect(const Options &options) {
  Invocation invocation(options);
  invocation.checkOutput(options.graphPath);
  const Session &session = invocation.getSession();
  Inspection inspection =
      getCompiler().inspectProgram(session.file, invocation.getCompileOptions());
  auto chooseSizes = [&](const Signature &signature) {
    return invocation.getInputs().findSizes(signature);
  };
  nlohmann::ordered_json report = getCompiler().describeInspection(
      session.file.source.name, inspection, chooseSizes, session.bindWeights().getStore());
  printResult(options.inspectsAsJson ? formatJson(report) : getCompiler().formatInspection(report));
  OutputFiles files;
  if (!options.graphPath.empty())
    files.create(options.graphPath).append(drawEntry(inspection, options.graphPath));
  files.commit();
  return Success;
}

static ExitStatus extract(const Options &options) {
  Invocation invocation(options);
  std::string path = options.extractPath == "-" ? "" : options.extractPath;
  invocation.checkOutput(path);
  auto [text, notes] =
      getCompiler().extractProgram(invocation.getSession().file, invocation.getCompileOptions());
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

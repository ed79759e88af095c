/// The only file that includes CLI11, which is slow to compile.
#include "CommandLine.h"

#include "Console.h"
#include "PythonCommands.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Support/Parse.h"

#include <CLI/CLI.hpp>

#include <cstring>
#include <fstream>

using namespace rushlight;
using namespace rushlight::tool;

static constexpr const char *examples = R"(Examples:
  rushlight chat HuggingFaceTB/SmolLM2-135M-Instruct
  rushlight run add.mlir --input="2x2xf32=1 2 3 4" --input=@b.npy
  rushlight run model.mlir --parameters=model.safetensors --input=@ids.npy --output=@logits.npy
  rushlight run model.mlir --random-weights --random-inputs --size=s0=128
  rushlight run model.mlir --random-weights --random-inputs --device=cuda
  rushlight bench model.mlir --threads=4 --json
  rushlight inspect model.mlir --graph=model.svg
  rushlight extract model.mlir --return=%187 -o small.mlir
  rushlight compile model.mlir --parameters=model.safetensors --weights=inline -o model.rush
  rushlight compile old.rush
  mpirun -n 2 rushlight run sharded.mlir --parameters=model=sharded.irpa --input=@inputs.safetensors
  rushlight compile model.mlir --emit=linalg -o model.linalg.mlir

In flag names, _ and - are alike. The exit status is 0 for success, 1 for a fault in the program or
its data, and 2 for wrong usage.)";

static constexpr const char *valueForms = R"(Values, for --input and --expected-output:
  123, -3.14, true          a scalar, typed by the function
  2x2xi32=1 2 3 4           a tensor; one value fills it, and none gives zeros
  4x32xi64=random           a tensor with seeded contents
  @a.npy, +a.npy, *a.npy    the first array of a file, the next, or all that remain
  2x2xf32=@a.bin, =+a.bin   raw bytes from the start of a file, or after the last read
  @all.safetensors          all values at once, keyed 0, 1, ...
  N:VALUE                   value number N alone
  (null), (ignored)         None; a result that is not compared

)";

/// Puts the lines of a file in the place of each `--flagfile`, as IREE does: each is one argument,
/// whose value may be quoted, and those that start with `#` or `//` are comments.
static std::vector<std::string> expandFlagFiles(const std::vector<std::string> &arguments,
                                                int depth = 0) {
  constexpr int maxDepth = 16;
  constexpr std::string_view flag = "--flagfile";
  std::vector<std::string> words;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (*word == "--") {
      words.insert(words.end(), word, arguments.end());
      break;
    }
    bool isJoined = word->starts_with(format("{}=", flag));
    if (!isJoined && (*word != flag || word + 1 == arguments.end())) {
      words.push_back(*word);
      continue;
    }
    std::string path = isJoined ? word->substr(flag.size() + 1) : *++word;
    if (depth == maxDepth)
      fail(ErrorKind::Usage, "--flagfile={}: flag files name each other without end", path);
    std::ifstream file(path == "-" ? "/dev/stdin" : path);
    std::vector<std::string> lines;
    for (std::string line; std::getline(file, line);) {
      line = CLI::detail::trim_copy(line.starts_with("\xEF\xBB\xBF") ? line.substr(3) : line);
      if (size_t value = line.find('=') + 1;
          value > 0 && value + 1 < line.size() && line[value] == '"' && line.back() == '"')
        line = line.substr(0, value) + line.substr(value + 1, line.size() - value - 2);
      if (!line.empty() && !line.starts_with('#') && !line.starts_with("//"))
        lines.push_back(line);
    }
    if (!file.eof())
      fail(ErrorKind::Usage, "--flagfile={}: {}", path, std::strerror(errno));
    std::ranges::move(expandFlagFiles(lines, depth + 1), std::back_inserter(words));
  }
  return words;
}

/// Spells flag names with `-`, and keeps the empty value of `--output=` from CLI11, which would
/// take the next argument in its place.
static std::vector<std::string> normalize(const std::vector<std::string> &arguments) {
  std::vector<std::string> words;
  bool areFlagsOver = false;
  for (std::string word : arguments) {
    areFlagsOver |= word == "--";
    size_t nameLength = !areFlagsOver && word.starts_with("--") ? word.find('=') : 0;
    std::replace(word.begin(), word.begin() + std::min(nameLength, word.size()), '_', '-');
    if (nameLength > 0 && nameLength == word.size() - 1)
      words.insert(words.end(), {word.substr(0, nameLength), ""});
    else
      words.push_back(word);
  }
  return words;
}

namespace {
/// Declares flags under one heading of a command's help.
class Flags {
public:
  Flags(CLI::App &command, std::string heading) : command(command), heading(std::move(heading)) {}

  /// A flag with a value. If it is repeated, `take` gets only the last.
  CLI::Option *addValue(const std::string &names, const std::string &metavariable,
                        const std::string &help,
                        const std::function<void(const std::string &)> &take) {
    return command.add_option_function<std::string>(names, take, help)
        ->take_last()
        ->option_text(metavariable)
        ->group(heading);
  }

  template <typename Number>
  void addNumber(const std::string &names, const std::string &help, Number &number,
                 std::type_identity_t<Number> least = 0,
                 std::type_identity_t<Number> most = std::numeric_limits<Number>::max()) {
    addValue(names, "N", help, [=, &number](const std::string &text) {
      number = parseInRange(names, text, least, most);
    });
  }

  void addNumber(const std::string &names, const std::string &help,
                 std::optional<uint64_t> &number) {
    addValue(names, "N", help, [=, &number](const std::string &text) {
      number = parseInRange<uint64_t>(names, text, 0, UINT64_MAX);
    });
  }

  CLI::Option *addList(const std::string &names, const std::string &metavariable,
                       const std::string &help, std::vector<std::string> &list) {
    return command.add_option(names, list, help)
        ->allow_extra_args(false)
        ->option_text(metavariable)
        ->group(heading);
  }

  /// `take` gets the place of the value among the choices.
  void addChoice(const std::string &name, const std::vector<std::string> &choices,
                 const std::string &help, const std::function<void(int)> &take) {
    addValue(name, join(choices, "|"), help, [=](const std::string &choice) {
      take(std::ranges::find(choices, choice) - choices.begin());
    })->check(CLI::IsMember(choices));
  }

  void addSwitch(const std::string &names, const std::string &help, bool &isOn) {
    command.add_flag(names, isOn, help)->group(heading);
  }

  /// It stays missing unless the flag is given.
  void addSwitch(const std::string &names, const std::string &help, std::optional<bool> &isOn) {
    command.add_flag_function(
               names, [&isOn](int64_t count) { isOn = count > 0; }, help)
        ->take_last()
        ->group(heading);
  }

  /// IREE's flags that tune its own runtime or decorate its output. They change no result.
  void addIgnored(std::initializer_list<std::string> withValues,
                  std::initializer_list<std::string> switches) {
    for (const std::string &name : withValues)
      addValue(name, "", "", [](const std::string &) {})->group("");
    for (const std::string &name : switches)
      command.add_flag(name)->group("");
  }

  void addSeed(const std::string &name, const std::string &help, std::optional<uint64_t> &seed) {
    command.add_flag(name)
        ->description(help + "; =SEED picks other values")
        ->take_last()
        ->group(heading)
        ->each([=, &seed](const std::string &text) {
          seed = text == "true" ? 0 : parseInRange<uint64_t>(name, text, 0, UINT64_MAX);
        });
  }

private:
  template <typename Number>
  static Number parseInRange(const std::string &names, const std::string &text, Number least,
                             Number most) {
    std::optional<Number> number = parseNumber<Number>(text);
    if (number && *number >= least && *number <= most)
      return *number;
    fail(ErrorKind::Usage, "{} takes a {}number from {} {}, not '{}'",
         names.substr(0, names.find(',')), std::is_integral_v<Number> ? "whole " : "", least,
         most == std::numeric_limits<Number>::max() ? "up" : format("to {}", most), text);
  }

  CLI::App &command;
  std::string heading;
};
} // namespace

static void addProgramFlags(CLI::App &command, Options &options) {
  auto setProgram = [&](const std::string &path) {
    if (!options.program.empty())
      fail(ErrorKind::Usage, "there are two programs, '{}' and '{}'; give one", options.program,
           path);
    options.program = path;
  };
  CompileOptions &compile = options.compile;
  command.add_option_function<std::string>(
      "PROGRAM", setProgram, "A Torch-dialect, .onnx, .pt2 or .rush file, or - for standard input");
  Flags flags(command, "Program");
  flags.addValue("--module", "PROGRAM", "Another way to name the program", setProgram);
  flags.addValue("--flagfile", "FILE", "Read more arguments from a file, one on each line",
                 [](const std::string &) {});
  flags.addValue("--module-mode", "", "", [](const std::string &) {})
      ->check(CLI::IsMember({"preload", "mmap"}))
      ->group("");
  flags.addValue("--function", "NAME", "Default: forward, else the only public function",
                 [&](const std::string &name) {
                   compile.functions =
                       name.empty() ? std::vector<std::string>() : std::vector{name};
                 });
  flags.addSwitch("--salvage", "Use what is whole in a file that is cut off", compile.salvage);
  flags.addNumber("--nth-module", "Which program of a log, from 1; default: the first in Torch",
                  compile.moduleNumber, 1);
  flags
      .addList("--return", "VALUE,...", "Return these instead: %N, %N#K, line:L or path/%N",
               compile.returns)
      ->delimiter(',');
  flags
      .addValue("-O", "LEVEL", "-O0 turns off fusion and rewriting",
                [&](const std::string &level) { compile.optimize = level != "0"; })
      ->check(CLI::IsMember({"0", "1", "2", "3"}));
  flags
      .addValue("--activations", "exact|int8",
                "int8 lets matmuls with quantised weights round their other operand",
                [&](const std::string &mode) { compile.roundsActivations = mode == "int8"; })
      ->check(CLI::IsMember({"exact", "int8"}));
}

static void addInputFlags(CLI::App &command, Options &options) {
  Flags flags(command, "Inputs");
  flags.addList("--input", "VALUE", "The next input, in one of the forms below", options.inputs);
  flags.addSeed("--random-inputs", "Make up inputs that are not given", options.inputSeed);
  flags.addList("--size", "NAME=N", "A size for random inputs: a symbol, or INPUT.DIM",
                options.sizes);
}

static void addSeedFlag(CLI::App &command, Options &options) {
  Flags(command, "Inputs")
      .addNumber("--seed", "Where the program's random ops start. Default: anew in each process",
                 options.seed);
}

static void addWeightFlags(CLI::App &command, Options &options) {
  Flags flags(command, "Weights");
  flags.addList("--parameters", "[SCOPE=]FILE",
                "Weights: .safetensors, its .index.json, .irpa, .gguf or .npz", options.parameters);
  flags.addSeed("--random-weights", "Make up weights that are not given", options.weightSeed);
  flags
      .addValue("--parameter-mode", "file|preload", "Map weight files (default), or read them",
                [&](const std::string &mode) { options.preloadsWeights = mode == "preload"; })
      ->check(CLI::IsMember({"file", "mmap", "preload"}));
}

static void addTargetFlags(CLI::App &command, CompileOptions &compile) {
  Flags flags(command, "Machine");
  flags.addValue("--cpu", "NAME", "host (default), x86-64-v3, x86-64-v4 or another LLVM name",
                 [&](const std::string &cpu) { compile.cpu = cpu; });
  flags.addValue("--gpu", "ARCH", "Compile for NVIDIA GPUs from this one on, as in sm_80",
                 [&](const std::string &gpu) {
                   if (cuda::parseArchitecture(gpu) < cuda::minCapability)
                     fail(ErrorKind::Usage, "--gpu takes sm_{} or a later architecture, not '{}'",
                          cuda::minCapability, gpu);
                   compile.gpu = gpu;
                 });
  flags.addSwitch("--tf32", "Let a GPU round the operands of f32 matmuls and convolutions",
                  compile.allowsTf32);
}

namespace {
/// The flags that decide the number of threads, beside `--threads`.
struct ThreadFlags {
  std::vector<std::string> devices;
  /// Zero leaves the number open.
  int groupCount = 0;
  int maxGroupCount = ThreadPool::maxThreads;
};
} // namespace

static void addMachineFlags(CLI::App &command, Options &options, ThreadFlags &threads) {
  Flags flags(command, "Machine");
  flags.addNumber("--threads", "Default: RUSHLIGHT_THREADS, or the physical cores allowed",
                  options.threads, 1, ThreadPool::maxThreads);
  flags.addNumber("--task-topology-group-count", "The same, with 0 for the default",
                  threads.groupCount, 0, ThreadPool::maxThreads);
  flags.addNumber("--task-topology-max-group-count", "The most threads that the default may be",
                  threads.maxGroupCount, 1);
  flags.addList("--device", "URI", "local-task (default), local-sync for one thread, or cuda[:N]",
                threads.devices);
  flags.addIgnored({"--device-allocator", "--device-lead-allocator", "--task-worker-spin-us",
                    "--task-worker-stack-size", "--task-worker-local-memory",
                    "--task-topology-mode", "--task-topology-nodes",
                    "--task-topology-performance-level", "--task-topology-distribution",
                    "--task-topology-favor"},
                   {"--task-abort-on-failure", "--print-statistics", "--print-device-statistics"});
}

static void addResultFlags(CLI::App &command, Options &options) {
  Flags flags(command, "Results");
  flags.addList("--output", "TARGET",
                "For the next result: @FILE creates and +FILE extends an .npy or raw file, - "
                "prints, empty discards. @FILE.safetensors takes all results",
                options.outputs);
  flags.addNumber("--output-max-element-count", "Elements printed of each tensor (1024)",
                  options.maxPrintedElements);
  flags.addList("--expected-output", "VALUE", "Compare the next result, and write no outputs",
                options.expectedOutputs);
  Tolerances &tolerances = options.tolerances;
  for (auto &[dtype, threshold] : tolerances.absolute)
    flags.addNumber(format("--expected-{}-threshold", dtype),
                    format("Absolute tolerance ({})", threshold), threshold);
  flags.addNumber("--expected-rtol", format("Relative tolerance ({})", tolerances.relative),
                  tolerances.relative);
  flags
      .addValue("--equality-mode", "approximate|exact", "exact ignores the tolerances",
                [&](const std::string &mode) { tolerances.isExact = mode == "exact"; })
      ->check(CLI::IsMember({"approximate", "exact"}));
}

/// As Google Benchmark takes it: `0.5s`, `0.5` or `100x`. `--runs` has the last word.
static void setDuration(std::string_view text, BenchmarkOptions &options) {
  std::string_view number =
      text.substr(0, text.size() - (text.ends_with('s') || text.ends_with('x')));
  std::optional<int> runs = parseNumber<int>(number);
  std::optional<double> seconds = parseNumber<double>(number);
  if (text.ends_with('x') && runs > 0)
    options.runs = options.runs > 0 ? options.runs : *runs;
  else if (!text.ends_with('x') && seconds >= 0)
    options.seconds = *seconds;
  else
    fail(ErrorKind::Usage,
         "--benchmark-min-time takes seconds or calls, as in 0.5s or 100x, not '{}'", text);
}

static void addTimingFlags(CLI::App &command, BenchmarkOptions &options) {
  Flags flags(command, "Timing");
  flags.addNumber("--runs,--benchmark-repetitions", "Timed calls; default: about a second's worth",
                  options.runs, 1);
  flags.addNumber("--benchmark-min-warmup-time",
                  format("Seconds of calls before timing ({})", options.warmUpSeconds),
                  options.warmUpSeconds);
  flags.addValue("--benchmark-min-time", "Ns|Nx", "Seconds of timed calls (1s), or their number",
                 [&](const std::string &text) { setDuration(text, options); });
  flags.addSwitch("--json", "Print one JSON object", options.printsJson);
  flags.addChoice("--benchmark-format", {"console", "json"}, "json is --json",
                  [&](int number) { options.printsJson |= number == 1; });
  flags
      .addValue("--time-unit,--benchmark-time-unit", "ns|us|ms|s", "For the times of calls (ms)",
                [&](const std::string &unit) { options.timeUnit = unit; })
      ->check(CLI::IsMember({"ns", "us", "ms", "s"}));
  for (const char *name : {"--batch-size", "--batch-concurrency"})
    flags.addValue(name, "", "", [](const std::string &) {})
        ->check(CLI::IsMember({"1"}))
        ->group("");
  flags.addIgnored({"--benchmark-color"},
                   {"--benchmark-report-aggregates-only", "--benchmark-display-aggregates-only",
                    "--benchmark-counters-tabular", "--benchmark-enable-random-interleaving"});
  flags.addSwitch("--profile", "Also print time, GFLOP/s and GB/s by kernel",
                  options.printsProfile);
  flags.addValue("--trace", "FILE", "Write the last call as a Chrome trace",
                 [&](const std::string &path) { options.tracePath = path; });
}

static void addCompileFlags(CLI::App &command, Options &options) {
  Flags flags(command, "Output");
  flags.addValue(
      "-o", "FILE",
      "The file to write, or - for standard output. Without it, a .rush file is rebuilt in place",
      [&](const std::string &path) { options.compiledPath = path; });
  flags.addChoice("--emit", {"rush", "torch", "linalg", "stablehlo", "tosa", "llvm", "asm", "ptx"},
                  "What to write. Default: torch for a .mlir file, else rush",
                  [&](int number) { options.format = Format(number); });
  flags.addChoice("--weights", {"external", "inline", "arguments"},
                  "Write weights as keys (default), embed them, or make them inputs",
                  [&](int number) { options.weightMode = WeightMode(number); });
  flags.addValue("--externalize", "FILE",
                 "Save the weights as safetensors, and move there those that are in the text",
                 [&](const std::string &path) { options.externalizedPath = path; });
  flags
      .addList("--backend-legal-ops", "OP,...", "For --emit=torch: the ops that stay whole",
               options.legalOps)
      ->delimiter(',');
  Flags(command, "Program")
      .addList("--input", "VALUE", "The next input, if the program leaves out its type",
               options.inputs);
}

static void finishCompileFlags(const CLI::App &command, Options &options) {
  bool isRebuilt =
      options.format == Format::Rush && identifyFile(options.program) == FileKind::Rush;
  if (options.compiledPath.empty() && isRebuilt)
    options.compiledPath = options.program;
  if (options.compiledPath.empty())
    fail(ErrorKind::Usage, "name the file to write, as in -o model.rush");
  if (command.count("--emit") == 0 && options.compiledPath.ends_with(".mlir"))
    options.format = Format::Torch;
  if (options.compiledPath == options.externalizedPath || options.externalizedPath == "-")
    fail(ErrorKind::Usage, "--externalize needs a file of its own");
  if (!options.legalOps.empty() && options.format != Format::Torch)
    fail(ErrorKind::Usage, "--backend-legal-ops is only for --emit=torch");
  if (options.format >= Format::LLVM && (options.weightMode || !options.externalizedPath.empty()))
    fail(ErrorKind::Usage, "--emit=llvm, asm and ptx write only kernels, which hold no weights");
  if (options.format == Format::Ptx && (options.device == "cpu" || !options.compile.cpu.empty()))
    fail(ErrorKind::Usage, "--emit=ptx is for a GPU, and not for a CPU");
}

static void addDebuggingFlags(CLI::App &run, CLI::App &inspect, CLI::App &extract,
                              Options &options) {
  auto storeIn = [](std::string &path) {
    return [&path](const std::string &text) { path = text; };
  };
  Flags running(run, "Finding faults"), inspecting(inspect, "Output");
  running.addSwitch("--check-finite", "Stop at the first op that makes NaN or infinity",
                    options.checksFinite);
  running.addValue("--dump-values", "FILE", "Save every tensor by its name, as safetensors",
                   storeIn(options.dumpPath));
  inspecting.addSwitch("--json", "Print one JSON object, with nothing left out",
                       options.inspectsAsJson);
  constexpr int maxRanks = 1 << 16;
  inspecting.addNumber("--ranks", "Also tell each rank's part, were it split under mpirun",
                       options.compile.placement.rankCount, 1, maxRanks);
  inspecting.addValue("--graph", "FILE", "Draw the program as .svg, or as Graphviz's .dot",
                      storeIn(options.graphPath));
  Flags(extract, "Output")
      .addValue("-o", "FILE", "The file to write; default: standard output",
                storeIn(options.extractPath));
}

/// IREE takes one for each shard.
static std::string chooseDevice(const std::vector<std::string> &uris) {
  std::string chosen;
  for (const std::string &uri : uris) {
    std::string driver = uri.substr(0, uri.find(':'));
    bool isCpu = driver == "local-task" || driver == "local-sync" || driver == "cpu";
    if (!isCpu && driver != cuda::deviceKind)
      fail(ErrorKind::Usage,
           "--device={} is not supported: the devices are local-task, local-sync and cuda[:N]. "
           "Without this flag, all shards run on the CPU",
           uri);
    std::string device = isCpu ? "cpu" : uri;
    if (!chosen.empty() && device != chosen)
      fail(ErrorKind::Usage,
           "a process runs all shards on one device, not on both {} and {}; with mpirun and "
           "--device=cuda, each rank takes a GPU",
           chosen, device);
    chosen = device;
  }
  return chosen;
}

static void finishTargetFlags(Options &options, const std::vector<std::string> &deviceUris) {
  options.device = chooseDevice(deviceUris);
  bool namesGpu = options.device.starts_with(cuda::deviceKind) || !options.compile.gpu.empty();
  if (namesGpu && !options.compile.cpu.empty())
    fail(ErrorKind::Usage, "--cpu compiles for a CPU, so it rules out --gpu and --device=cuda");
}

static int chooseThreadCount(const ThreadFlags &flags, int requested) {
  bool isSerial = !flags.devices.empty();
  for (const std::string &device : flags.devices)
    isSerial &= device.substr(0, device.find(':')) == "local-sync";
  if (requested || flags.groupCount)
    return requested ? requested : flags.groupCount;
  try {
    return isSerial ? 1 : std::min(getDefaultThreadCount(), flags.maxGroupCount);
  } catch (const Error &error) {
    throw Error(ErrorKind::Usage, error.what());
  }
}

/// False if the arguments only asked for help or the version.
static bool parse(CLI::App &app, const std::vector<std::string> &arguments) {
  std::vector<std::string> words = expandFlagFiles(arguments);
  handOverToPython(words);
  words = normalize(words);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::Success &request) {
    std::ostringstream answer;
    app.exit(request, answer);
    printResult(answer.str());
    return false;
  } catch (const CLI::ParseError &error) {
    if (!app.get_subcommands().empty())
      throw Error(ErrorKind::Usage, error.what());
  }
  if (app.get_subcommands().empty())
    fail(ErrorKind::Usage,
         "{}the commands are 'run', 'bench', 'compile', 'inspect' and 'extract', and for language "
         "models 'generate', 'chat', 'serve' and 'save'",
         arguments.empty() ? "" : format("'{}' is not a command; ", arguments.front()));
  return true;
}

std::optional<Options> tool::parseCommandLine(const std::vector<std::string> &arguments) {
  Options options;
  ThreadFlags threads;
  CLI::App app("Compiles and runs PyTorch programs that are given as Torch-dialect MLIR.",
               "rushlight");
  app.get_formatter()->column_width(34);
  app.footer(examples)->require_subcommand(0, 1);
  CLI::App *run = app.add_subcommand("run", "Compile, call once, and print or save the results");
  CLI::App *bench = app.add_subcommand(
      "bench", "Time calls after a warm-up, with random values for what is not given");
  CLI::App *compile = app.add_subcommand(
      "compile", "Write a .rush file that needs no compiling, or IR for other compilers");
  CLI::App *inspect =
      app.add_subcommand("inspect", "Tell what is in a program, and what stops it from running");
  CLI::App *extract =
      app.add_subcommand("extract", "Write the small program that computes the value of --return");
  for (auto [name, summary] : pythonCommands)
    app.add_subcommand(name, summary);
  for (CLI::App *command : {&app, run, bench, compile, inspect, extract})
    command->set_version_flag("--version", "rushlight " RUSHLIGHT_VERSION);
  for (CLI::App *command : {run, bench, compile, inspect, extract}) {
    command->footer(std::string(valueForms) + examples);
    addProgramFlags(*command, options);
    addWeightFlags(*command, options);
    addTargetFlags(*command, options.compile);
    addMachineFlags(*command, options, threads);
  }
  for (CLI::App *command : {run, bench, inspect, extract})
    addInputFlags(*command, options);
  addCompileFlags(*compile, options);
  for (CLI::App *command : {run, bench})
    addSeedFlag(*command, options);
  addResultFlags(*run, options);
  addTimingFlags(*bench, options.benchmark);
  addDebuggingFlags(*run, *inspect, *extract, options);

  if (!parse(app, arguments))
    return std::nullopt;
  if (options.program.empty())
    fail(ErrorKind::Usage, "name the program: a Torch-dialect file, or - for standard input");
  finishTargetFlags(options, threads.devices);
  options.compile.threads = options.threads = chooseThreadCount(threads, options.threads);
  if (bench->parsed()) {
    options.command = Command::Bench;
    options.inputSeed = options.inputSeed.value_or(0);
    options.weightSeed = options.weightSeed.value_or(0);
  }
  if (inspect->parsed()) {
    options.command = Command::Inspect;
    if (const std::string &path = options.graphPath;
        !path.empty() && !path.ends_with(".svg") && !path.ends_with(".dot"))
      fail(ErrorKind::Usage, "--graph={}: the name must end in .svg or .dot", path);
  }
  if (extract->parsed()) {
    options.command = Command::Extract;
    if (options.compile.returns.empty())
      fail(ErrorKind::Usage, "name the value to compute, as in --return=%187");
  }
  if (compile->parsed()) {
    options.command = Command::Compile;
    finishCompileFlags(*compile, options);
  }
  return options;
}

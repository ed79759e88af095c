#include "Commands.h"
#include "Inputs.h"
#include "Installation.h"
#include "Sessions.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/WatchedFile.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::tool;

static std::optional<exporter::Dialect> getDialect(Format format) {
  using exporter::Dialect;
  switch (format) {
  case Format::Torch:
    return Dialect::Torch;
  case Format::Linalg:
    return Dialect::Linalg;
  case Format::StableHLO:
    return Dialect::StableHLO;
  case Format::Tosa:
    return Dialect::Tosa;
  default:
    return std::nullopt;
  }
}

namespace {
class CompileCommand {
public:
  explicit CompileCommand(const Options &options)
      : options(options), pool(options.threads), session(openSession(options)),
        weights(session.bindWeights()), file(session.file), compile(chooseTarget(options, session)),
        mode(options.weightMode.value_or(file.weights.empty() ? WeightMode::External
                                                              : WeightMode::Inline)),
        isInPlace(isOwnRushFile(options.compiledPath, file)) {
    compile.inputTypes = Inputs(options.inputs, options.sizes, options.inputSeed).getTypes();
    compile.findWeightType = session.getWeightTypeFinder();
    compile.usesCache = compile.runsHere = false;
    compile.takesAllPublicFunctions = true;
    file.compiled.reset();
  }

  void run() {
    checkOutputs();
    if (externalizes())
      moved = getCompiler().externalizeLiterals(file, compile);
    FileContents contents;
    weightFiles.read([&] { contents = makeOutput(); });
    OutputFiles files;
    if (externalizes()) {
      // What no function needs has still left the text, and must not be lost.
      for (const EmbeddedWeight &weight : moved)
        if (!find(needed, weight.scope, weight.tensor.key))
          needed.push_back(weight);
      writeWeights(files.create(options.externalizedPath), needed);
    }
    files.create(options.compiledPath == "-" ? "/dev/stdout" : options.compiledPath) = contents;
    files.commit();
  }

private:
  bool externalizes() const { return !options.externalizedPath.empty(); }

  void checkOutputs() const {
    for (const std::string &path : {options.compiledPath, options.externalizedPath}) {
      if (path.empty() || path == "-")
        continue;
      // A `.rush` file may be rebuilt in place, as the new one holds all that the old one did.
      bool mayRebuild = path == options.compiledPath && options.format == Format::Rush &&
                        mode != WeightMode::Arguments;
      if (isOrigin(path, file, weights.getStore()) && !(mayRebuild && isInPlace))
        fail(ErrorKind::Usage, "writing {} would overwrite the program or its weights", path);
      OutputFiles::checkWritable(path);
    }
    if (!file.weights.empty() && mode != WeightMode::Inline && !externalizes())
      fail(ErrorKind::Usage,
           "--weights={} would lose the weights inside {}; add --externalize=FILE",
           mode == WeightMode::External ? "external" : "arguments", options.program);
  }

  static const EmbeddedWeight *find(const std::vector<EmbeddedWeight> &held,
                                    const std::string &scope, const std::string &key) {
    auto found = std::ranges::find_if(held, [&](const EmbeddedWeight &weight) {
      return weight.scope == scope && weight.tensor.key == key;
    });
    return found == held.end() ? nullptr : &*found;
  }

  /// Fills `needed`, if any output holds the data of weights.
  void load(const std::vector<WeightSpec> &specs) {
    if (mode != WeightMode::Inline && !externalizes())
      return;
    Plan given, all;
    all.weights = specs;
    std::ranges::copy_if(specs, std::back_inserter(given.weights), [&](const WeightSpec &weight) {
      return !find(moved, weight.scope, weight.key);
    });
    checkWeights(weights, given.weights);
    needed = collectWeights(all, [&](const WeightSpec &weight) {
      const EmbeddedWeight *own = find(moved, weight.scope, weight.key);
      HostTensor tensor = own ? own->tensor.load(weight.type) : weights.load(weight, pool);
      weightFiles.add(tensor.data);
      return tensor;
    });
  }

  /// Random weights depend on how they are used, which only compiling finds out.
  std::vector<WeightSpec> addUsage(std::vector<WeightSpec> specs) {
    ProgramFile copy = file;
    getCompiler().compileProgram(copy, compile);
    for (WeightSpec &weight : specs)
      for (const WeightSpec &used : copy.compiled->plan.weights)
        if (used.scope == weight.scope && used.key == weight.key)
          weight.usage = used.usage;
    return specs;
  }

  std::string exportAs(exporter::Dialect dialect) {
    exporter::ExportOptions exportOptions{dialect, mode == WeightMode::Arguments, options.legalOps};
    return getCompiler().exportProgram(
        file, compile, exportOptions, [&](const std::vector<WeightSpec> &specs) -> WeightSource {
          load(options.weightSeed ? addUsage(specs) : specs);
          if (mode != WeightMode::Inline)
            return nullptr;
          return [&](const WeightSpec &weight) {
            return find(needed, weight.scope, weight.key)->tensor.load();
          };
        });
  }

  void compileToRush() {
    if (mode == WeightMode::Arguments) {
      std::string text = exportAs(exporter::Dialect::Torch);
      auto attachments = std::move(file.attachments);
      file = {Source::copy(file.source.name + " (exported)", text),
              {.optimize = file.options.optimize,
               .cpu = file.options.cpu,
               .gpu = file.options.gpu,
               .allowsTf32 = file.options.allowsTf32,
               .roundsActivations = file.options.roundsActivations}};
      file.attachments = std::move(attachments);
      compile.returns.clear();
      compile.inputTypes.clear();
    }
    getCompiler().compileProgram(file, compile);
    if (mode != WeightMode::Arguments)
      load(file.compiled->plan.weights);
    if (isInPlace) {
      requireOwnConstants(options.compiledPath, file);
      keepOwnWeights(file.weights, weights.getStore(), needed);
    }
    file.weights = mode == WeightMode::Inline ? needed : std::vector<EmbeddedWeight>();
    stripFolders(file);
  }

  FileContents makeOutput() {
    FileContents contents;
    if (options.format == Format::Rush) {
      compileToRush();
      writeRushFile(contents, file);
    } else if (std::optional<exporter::Dialect> dialect = getDialect(options.format)) {
      contents.append(stripFolders(exportAs(*dialect)));
    } else {
      contents.append(getCompiler().listKernels(file, compile, options.format != Format::LLVM));
    }
    return contents;
  }

  const Options &options;
  ThreadPool pool;
  Session session;
  BoundWeights weights;
  ProgramFile &file;
  CompileOptions compile;
  WeightMode mode;
  bool isInPlace;
  MappedFiles weightFiles;
  /// The data that has left the program's text, and that of the weights which the output uses.
  std::vector<EmbeddedWeight> moved, needed;
};
} // namespace

ExitStatus tool::compile(const Options &options) {
  CompileCommand(options).run();
  return Success;
}

/// Decides where a program's code comes from: its own file, the cache, or the compiler.
#include "rushlight/Driver/Compile.h"

#include "Build.h"
#include "CodeCache.h"
#include "rushlight/Driver/Compilation.h"
#include "rushlight/Ops/Call.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"
#include "rushlight/Support/Forks.h"

using namespace rushlight;

CompileOptions rushlight::completeOptions(const BuildOptions &saved, const CompileOptions &wanted) {
  CompileOptions full = wanted;
  static_cast<BuildOptions &>(full) = mergeOptions(saved, wanted);
  full.findWeightType = [known = std::exchange(full.weightTypes, {}),
                         find = wanted.findWeightType](const std::string &key) {
    auto type = known.contains(key) ? known.at(key) : std::nullopt;
    return type || !find ? type : find(key);
  };
  return full;
}

static bool hasSameWeightTypes(const ProgramFile &built, const CompileOptions &options) {
  return llvm::all_of(built.options.weightTypes, [&](const auto &entry) {
    return options.findWeightType(entry.first) == entry.second;
  });
}

static ProgramFile findOrBuild(const Source &source, const CompileOptions &options) {
  ForkDelay forkDelay;
  std::shared_ptr<const codegen::Backend> backend = chooseBackend(options);
  if (options.runsHere)
    backend->requireRunnable();
  std::optional<CacheEntry> entry;
  if (options.usesCache && !options.instruments && getGuardSide() == GuardSide::None)
    entry = CacheEntry::find(source, options, *backend);
  if (std::optional<ProgramFile> cached = entry ? entry->load() : std::nullopt;
      cached && hasSameWeightTypes(*cached, options)) {
    cached->options.placement = options.placement;
    return std::move(*cached);
  }
  // The cache would lose a remark, so such a program is built each time.
  CompileOptions watched = options;
  watched.remark = [&](const std::string &lines) {
    entry.reset();
    options.remark(lines);
  };
  ProgramFile built = build(source, watched, backend);
  if (entry)
    entry->store(built);
  return built;
}

void rushlight::compileProgram(ProgramFile &program, const CompileOptions &options) {
  if (!options.instruments && holdsCodeFor(program, options, options.runsHere))
    return;
  ProgramFile built = findOrBuild(program.source, completeOptions(program.options, options));
  program.options = std::move(built.options);
  program.compiled = std::move(built.compiled);
  program.requirements = std::move(built.requirements);
  program.inputNames = std::move(built.inputNames);
}

bool rushlight::isOpDefined(const std::string &name) { return ops::findDefinition(name); }

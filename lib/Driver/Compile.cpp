/// Decides where a program's code comes from: its own file, the cache, or the compiler.
#include "rushlight/Driver/Compile.h"

#include "Build.h"
#include "CodeCache.h"
#include "CpuNeeds.h"
#include "rushlight/Ops/Call.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace rushlight;

ProgramFile rushlight::openProgram(const std::string &path) {
  if (path != "-" && isRushFile(path))
    return readRushFile(InputFile(path));
  // A volatile file is copied, not mapped: the source is kept, and may outlive an edit of it.
  llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>> read =
      path == "-" ? llvm::MemoryBuffer::getSTDIN()
                  : llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                                /*RequiresNullTerminator=*/true,
                                                /*IsVolatile=*/true, llvm::Align(bufferAlignment));
  if (!read)
    fail("cannot read '{}': {}", path, read.getError().message());
  std::shared_ptr<llvm::MemoryBuffer> file = std::move(*read);
  if (startsLikeRushFile(file->getBuffer()))
    fail("a .rush file cannot be read from a pipe; give its name");
  auto *start = reinterpret_cast<std::byte *>(const_cast<char *>(file->getBufferStart()));
  return {{file->getBufferIdentifier().str(), Buffer(file, start), file->getBufferSize()}};
}

static BuildOptions merge(BuildOptions saved, const BuildOptions &wanted) {
  auto isSaved = [&](const std::string &name) { return llvm::is_contained(saved.functions, name); };
  bool hasReturns = !wanted.returns.empty();
  if (saved.functions.empty() ||
      (!wanted.functions.empty() && (hasReturns || !llvm::all_of(wanted.functions, isSaved)))) {
    saved.functions = wanted.functions;
    saved.inputTypes = wanted.inputTypes;
    saved.returns.clear();
  }
  if (hasReturns)
    saved.returns = wanted.returns;
  if (!wanted.cpu.empty() || saved.cpu.empty())
    saved.cpu = wanted.cpu.empty() ? "host" : wanted.cpu;
  if (wanted.moduleNumber != 0)
    saved.moduleNumber = wanted.moduleNumber;
  saved.optimize &= wanted.optimize;
  saved.salvage |= wanted.salvage;
  saved.pointsAtOrigins |= wanted.pointsAtOrigins;
  return saved;
}

CompileOptions rushlight::completeOptions(const BuildOptions &saved, const CompileOptions &wanted) {
  CompileOptions full = wanted;
  static_cast<BuildOptions &>(full) = merge(saved, wanted);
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
  auto target = codegen::Target::get(options.cpu);
  CpuNeeds needs = getNeeds(target);
  if (std::string shortfall = findShortfall(needs); options.runsHere && !shortfall.empty())
    fail("code for the CPU '{}' cannot run on this machine, which {}; use --cpu=host", target.cpu,
         shortfall);
  std::optional<CacheEntry> entry;
  if (options.usesCache && !options.instruments)
    entry = CacheEntry::find(source, options, target);
  if (std::optional<ProgramFile> cached = entry ? entry->load() : std::nullopt;
      cached && hasSameWeightTypes(*cached, options))
    return std::move(*cached);
  // The cache would lose a remark, so such a program is built each time.
  CompileOptions watched = options;
  watched.remark = [&](const std::string &lines) {
    entry.reset();
    options.remark(lines);
  };
  ProgramFile built = build(source, watched, target);
  built.cpu = needs;
  if (entry)
    entry->store(built);
  return built;
}

void rushlight::compileProgram(ProgramFile &program, const CompileOptions &options) {
  BuildOptions merged = merge(program.options, options);
  if (program.compiled && merged == program.options && !options.instruments) {
    std::string shortfall = options.runsHere ? findShortfall(program.cpu) : "";
    if (shortfall.empty())
      return;
    if (options.cpu != "host")
      fail("the code in this .rush file cannot run on this machine, which {}. --cpu=host compiles "
           "it again, and 'rushlight compile FILE --cpu=host -o FILE' does so for good",
           shortfall);
  }

  ProgramFile built = findOrBuild(program.source, completeOptions(program.options, options));
  program.options = std::move(built.options);
  program.compiled = std::move(built.compiled);
  program.cpu = std::move(built.cpu);
  program.inputNames = std::move(built.inputNames);
}

bool rushlight::isOpDefined(const std::string &name) { return ops::findDefinition(name); }

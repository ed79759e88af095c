/// Opens a program of any kind, and tells whether it needs the compiler.
#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Runtime/Cpu/GuardPages.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/Descriptor.h"
#include "rushlight/Support/Wording.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>

using namespace rushlight;

/// It is copied, not mapped: the source is kept, and may outlive an edit of its file.
static Source readSource(const std::string &path) {
  Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  auto reject = [&] { fail("cannot read '{}': {}", path, std::strerror(errno)); };
  struct stat status;
  if (!file.isOpen() || fstat(file.get(), &status) != 0)
    reject();
  if ((S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) && path != "-" && !isatty(file.get()))
    fail("cannot read '{}': it is a device, not a file", path);
  std::optional<WatchedFile> watched;
  if (S_ISREG(status.st_mode))
    watched.emplace(path, fcntl(file.get(), F_DUPFD_CLOEXEC, 0));
  size_t capacity = std::max<int64_t>(status.st_size + 1, 1 << 16);
  Source source{path == "-" ? "<stdin>" : path, allocateBuffer(capacity)};
  while (ssize_t count = TEMP_FAILURE_RETRY(
             read(file.get(), source.data.get() + source.size, capacity - source.size))) {
    if (count < 0)
      reject();
    if (source.size += count; source.size == capacity) {
      Buffer larger = allocateBuffer(capacity *= 2);
      std::memcpy(larger.get(), source.data.get(), source.size);
      source.data = std::move(larger);
    }
  }
  if (watched)
    watched->requireUnchanged();
  source.data.get()[source.size] = {};
  return source;
}

static ProgramFile readProgram(const std::string &path) {
  if (path != "-" && identifyFile(path) == FileKind::Rush)
    return readRushFile(InputFile(path), /*takesCode=*/path.ends_with(".rush"));
  Source source = readSource(path);
  FileKind kind = identifyContents(source.getBytes());
  if (kind == FileKind::Rush)
    fail("a .rush file cannot be read from a pipe; give its name");
  if (kind == FileKind::Other && path.ends_with(".onnx"))
    fail("{}: this ONNX file is cut off or damaged: {}", path,
         source.size == 0 ? "it is empty" : "it does not start as a model does");
  return {std::move(source)};
}

ProgramFile rushlight::openProgram(const std::string &path) {
  ProgramFile program = readProgram(path);
  program.origin = findOrigin(path == "-" ? "/dev/stdin" : path);
  return program;
}

BuildOptions rushlight::mergeOptions(BuildOptions saved, const BuildOptions &wanted) {
  auto isSaved = [&](const std::string &name) { return std::ranges::count(saved.functions, name); };
  bool hasReturns = !wanted.returns.empty();
  if (saved.functions.empty() ||
      (!wanted.functions.empty() &&
       (hasReturns || !std::ranges::all_of(wanted.functions, isSaved)))) {
    saved.functions = wanted.functions;
    saved.inputTypes = wanted.inputTypes;
    saved.returns.clear();
  }
  if (hasReturns)
    saved.returns = wanted.returns;
  if (!wanted.cpu.empty() || saved.cpu.empty())
    saved.cpu = wanted.cpu.empty() ? "host" : wanted.cpu;
  if (!wanted.gpu.empty() || !wanted.cpu.empty())
    saved.gpu = wanted.gpu;
  // Each target ignores the other's options, which must not make equal code look different.
  if (!saved.gpu.empty())
    saved.cpu = "host";
  saved.allowsTf32 =
      !saved.gpu.empty() && wanted.allowsTf32.value_or(saved.allowsTf32.value_or(false));
  saved.roundsActivations =
      wanted.roundsActivations.value_or(saved.roundsActivations.value_or(false));
  if (wanted.moduleNumber != 0)
    saved.moduleNumber = wanted.moduleNumber;
  saved.optimize &= wanted.optimize;
  saved.salvage |= wanted.salvage;
  saved.pointsAtOrigins |= wanted.pointsAtOrigins;
  saved.placement = wanted.placement;
  return saved;
}

bool rushlight::holdsCodeFor(const ProgramFile &program, const BuildOptions &wanted,
                             bool runsHere) {
  if (!program.compiled || getGuardSide() != GuardSide::None)
    return false;
  BuildOptions merged = mergeOptions(program.options, wanted);
  if (wanted.placement.mayRunAlone && program.compiled->plan.deviceCount <= 1)
    merged.placement = program.options.placement;
  if (merged != program.options)
    return false;
  // Which GPU is to run the code is known only when it is loaded.
  std::string shortfall = runsHere && merged.gpu.empty() ? findShortfall(program.requirements) : "";
  if (!shortfall.empty() && wanted.cpu != "host")
    fail("the code in this .rush file cannot run on this machine, which {}. {} compiles "
         "it again, and 'rushlight compile FILE --cpu=host -o FILE' does so for good",
         shortfall, spellOption("--cpu=host", "cpu=\"host\""));
  return shortfall.empty();
}

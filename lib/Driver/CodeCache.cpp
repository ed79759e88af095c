#include "CodeCache.h"

#include "rushlight/Formats/CacheFolder.h"
#include "rushlight/Formats/PrivatePaths.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Support/Descriptor.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"

#include <fcntl.h>
#include <sys/stat.h>

using namespace rushlight;
namespace fs = std::filesystem;

static constexpr uint32_t defaultMegabytes = 1000;
/// `llvm::pruneCache` looks only at files whose names start with this.
static constexpr std::string_view prefix = "llvmcache-";

std::optional<CacheEntry> CacheEntry::find(const Source &source, const CompileOptions &options,
                                           const codegen::Backend &backend) {
  std::optional<CacheFolder> folder = CacheFolder::prepare(defaultMegabytes);
  if (!folder)
    return std::nullopt;
  llvm::BLAKE3 hash;
  hash.update(format("{}\n{}\n{}\n{}\n{}:{}\n", thisRelease.compiler,
                     static_cast<const BuildOptions &>(options), options.takesAllPublicFunctions,
                     backend.getFingerprint(), source.name.size(), source.name));
  hash.update(llvm::StringRef(source.getBytes()));
  std::string name = format("{}{}", prefix, llvm::toHex(hash.final<20>(), /*LowerCase=*/true));
  return CacheEntry(folder->path / name, folder->maxBytes);
}

std::optional<ProgramFile> CacheEntry::load() const try {
  if (!isPrivate(path))
    return std::nullopt;
  ProgramFile built = readRushFile(InputFile(path));
  if (!built.compiled || built.source.name != path.filename())
    return std::nullopt;
  // Pruning goes by the time of access, which most mounts do not keep up to date.
  utimensat(AT_FDCWD, path.c_str(), /*times=*/nullptr, 0);
  return built;
} catch (const Error &) {
  return std::nullopt;
}

/// Removes the files that were used longest ago, among them any drafts that a killed process has
/// left behind, until the folder is within its bound.
static void prune(const fs::path &folder, uint64_t maxBytes) {
  // A larger folder takes longer to measure, so it is measured less often.
  constexpr uint64_t bytesPerSecondOfInterval = 100'000'000;
  llvm::CachePruningPolicy policy{.Interval =
                                      std::chrono::seconds(maxBytes / bytesPerSecondOfInterval),
                                  .Expiration = std::chrono::seconds(0),
                                  .MaxSizePercentageOfAvailableSpace = 0,
                                  .MaxSizeBytes = maxBytes};
  // LLVM ends the process if the path vanishes while it prunes, which that of a descriptor cannot.
  if (Descriptor held(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)); held.isOpen())
    llvm::pruneCache(format("/proc/self/fd/{}", held.get()), policy);
}

/// Writes a draft and renames it. Whatever the umask, others cannot write to the file at any time.
static void writeEntry(const fs::path &path, const FileContents &contents) {
  namespace files = llvm::sys::fs;
  llvm::SmallString<128> draft;
  files::createUniquePath(format("{}draft-%%%%%%%%%%%%%%%%", prefix), draft,
                          /*MakeAbsolute=*/false);
  std::string draftPath = path.parent_path() / draft.c_str();
  int descriptor = -1;
  if (files::openFileForWrite(draftPath, descriptor, files::CD_CreateNew, files::OF_None,
                              files::all_read | files::owner_write))
    return;
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  for (const auto &[data, bytes] : contents.getPieces())
    stream.write(reinterpret_cast<const char *>(data.get()), bytes);
  stream.close();
  if (stream.has_error() || files::rename(draftPath, path.native()))
    std::ignore = files::remove(draftPath);
  stream.clear_error();
}

void CacheEntry::store(ProgramFile built) const try {
  // Checked first, as a program with its weights inline may take long to encode.
  uint64_t bytes = built.compiled->machineCode.size();
  for (const HostTensor &literal : built.compiled->plan.literals)
    bytes += literal.type.getByteCount();
  if (bytes > maxBytes / 4)
    return;
  // An entry knows its own name, so it serves no other program if it is moved.
  built.source.name = path.filename();
  FileContents contents;
  writeRushFile(contents, built);
  writeEntry(path, contents);
  prune(path.parent_path(), maxBytes);
} catch (const Error &) {
  return;
}

#include "CodeCache.h"

#include "PrivatePaths.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Support/Parse.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"

#include <random>

using namespace rushlight;
namespace fs = std::filesystem;

static constexpr uint32_t defaultMegabytes = 1000;
static constexpr std::string_view extension = ".rushcache", draftPrefix = ".rushlight-";
/// Each store looks at so many files. A larger folder is read whole about so many times while its
/// bound is written, so a store costs the same however many entries there are.
static constexpr uint64_t filesAtAGlance = 128, looksPerFilling = 64;

static std::string getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static uint64_t getMaxBytes() {
  std::string text = getVariable("RUSHLIGHT_CACHE_MB");
  std::optional<uint32_t> megabytes = text.empty() ? defaultMegabytes : parseNumber<uint32_t>(text);
  if (!megabytes)
    fail("RUSHLIGHT_CACHE_MB must be a whole number, or 0 for no cache, not '{}'", text);
  return uint64_t(*megabytes) * 1'000'000;
}

static fs::path findFolder() {
  if (std::string own = getVariable("RUSHLIGHT_CACHE_DIR"); !own.empty())
    return own;
  if (fs::path caches = getVariable("XDG_CACHE_HOME"); !caches.empty())
    return caches / "rushlight/code";
  fs::path home = getVariable("HOME");
  return home.empty() ? home : home / ".cache/rushlight/code";
}

/// Gives the canonical path, so that no link can be turned elsewhere after the check. It is empty
/// if the folder cannot be used.
static fs::path preparePrivateFolder(const fs::path &wanted) {
  if (wanted.empty() || llvm::sys::fs::create_directories(wanted.native(), /*IgnoreExisting=*/true,
                                                          llvm::sys::fs::owner_all))
    return {};
  std::error_code error;
  fs::path folder = fs::canonical(wanted, error);
  return !error && isPrivateFolder(folder) ? folder : fs::path();
}

std::optional<CacheEntry> CacheEntry::find(const Source &source, const CompileOptions &options,
                                           const codegen::Target &target) {
  uint64_t maxBytes = getMaxBytes();
  fs::path folder = maxBytes > 0 ? preparePrivateFolder(findFolder()) : fs::path();
  if (folder.empty())
    return std::nullopt;
  llvm::BLAKE3 hash;
  hash.update(format("{}\n{}\n{}\n{} {} {} {}\n{}:{}\n", thisRelease.compiler,
                     static_cast<const BuildOptions &>(options), options.takesAllPublicFunctions,
                     target.triple, target.cpu, target.features, target.cacheBytes,
                     source.name.size(), source.name));
  hash.update(llvm::StringRef(source.getBytes()));
  std::string name = llvm::toHex(hash.final<20>(), /*LowerCase=*/true).append(extension);
  return CacheEntry(folder / name, maxBytes);
}

std::optional<ProgramFile> CacheEntry::load() const try {
  if (!isPrivate(path))
    return std::nullopt;
  ProgramFile built = readRushFile(InputFile(path));
  if (!built.compiled || built.source.name != path.filename())
    return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return built;
} catch (const Error &) {
  return std::nullopt;
}

/// Touches only entries, and drafts of them that a killed process has left behind. Unless it is
/// thorough, it gives up on a large folder whose first files are within the bound.
static void evict(const fs::path &folder, uint64_t maxBytes, bool isThorough) {
  auto anHourAgo = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::multimap<fs::file_time_type, std::pair<fs::path, uint64_t>> entries;
  uint64_t total = 0, fileCount = 0;
  std::error_code listing, isGone;
  for (fs::directory_iterator file(folder, listing), end; file != end; file.increment(listing)) {
    if (++fileCount > filesAtAGlance && !isThorough && total <= maxBytes)
      return;
    fs::file_time_type used = file->last_write_time(isGone);
    uint64_t bytes = isGone ? 0 : file->file_size(isGone);
    if (isGone)
      continue;
    if (file->path().extension() == extension) {
      entries.emplace(used, std::pair(file->path(), bytes));
      total += bytes;
    } else if (file->path().filename().native().starts_with(draftPrefix) && used < anHourAgo) {
      fs::remove(file->path(), isGone);
    }
  }
  // A large folder needs room for what comes before the next thorough look.
  uint64_t wanted = fileCount > filesAtAGlance ? maxBytes / 8 * 7 : maxBytes;
  for (auto oldest = entries.begin(); total > wanted; total -= oldest++->second.second)
    fs::remove(oldest->second.first, isGone);
}

/// Whatever the umask, others cannot write to the file at any time. Returns its size, or 0.
static uint64_t writeEntry(const fs::path &path, const FileContents &contents) {
  namespace files = llvm::sys::fs;
  llvm::SmallString<128> draft;
  files::createUniquePath(format("{}%%%%%%%%%%%%%%%%", draftPrefix), draft, /*MakeAbsolute=*/false);
  std::string draftPath = path.parent_path() / draft.c_str();
  int descriptor = -1;
  if (files::openFileForWrite(draftPath, descriptor, files::CD_CreateNew, files::OF_None,
                              files::all_read | files::owner_write))
    return 0;
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  for (const auto &[data, bytes] : contents.getPieces())
    stream.write(reinterpret_cast<const char *>(data.get()), bytes);
  uint64_t size = stream.tell();
  stream.close();
  if (!stream.has_error() && !files::rename(draftPath, path.native()))
    return size;
  stream.clear_error();
  std::ignore = files::remove(draftPath);
  return 0;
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
  uint64_t written = writeEntry(path, contents);
  // By chance, so that processes need share no count of what they have written.
  std::random_device random;
  std::uniform_int_distribution<uint64_t> bytesBetweenLooks(0, maxBytes / looksPerFilling);
  evict(path.parent_path(), maxBytes, /*isThorough=*/bytesBetweenLooks(random) < written);
} catch (const Error &) {
  return;
}

#include "CodeCache.h"

#include "rushlight/Runtime/Files/Release.h"
#include "rushlight/Support/Parse.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"

#include <sys/stat.h>
#include <unistd.h>

using namespace rushlight;
namespace fs = std::filesystem;

static constexpr uint32_t defaultMegabytes = 1000;
static constexpr std::string_view extension = ".rushcache";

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

/// Entries are run as machine code, so a folder that strangers can write to is not used.
static bool preparePrivateFolder(const fs::path &folder) {
  struct stat status;
  return !folder.empty() &&
         !llvm::sys::fs::create_directories(folder.native(), /*IgnoreExisting=*/true,
                                            llvm::sys::fs::owner_all) &&
         stat(folder.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         !(status.st_mode & S_IWOTH);
}

std::optional<CacheEntry> CacheEntry::find(const Source &source, const CompileOptions &options,
                                           const codegen::Target &target) {
  uint64_t maxBytes = getMaxBytes();
  fs::path folder = findFolder();
  if (maxBytes == 0 || !preparePrivateFolder(folder))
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
  ProgramFile built = readRushFile(InputFile(path));
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return built.compiled ? std::optional(std::move(built)) : std::nullopt;
} catch (const Error &) {
  return std::nullopt;
}

/// Touches only entries, and drafts of them that a killed process has left behind.
static void evict(const fs::path &folder, uint64_t maxBytes) {
  auto anHourAgo = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::multimap<fs::file_time_type, std::pair<fs::path, uint64_t>> entries;
  uint64_t total = 0;
  std::error_code listing, isGone;
  for (fs::directory_iterator file(folder, listing), end; file != end; file.increment(listing)) {
    fs::file_time_type used = file->last_write_time(isGone);
    uint64_t bytes = isGone ? 0 : file->file_size(isGone);
    if (isGone)
      continue;
    if (file->path().extension() == extension) {
      entries.emplace(used, std::pair(file->path(), bytes));
      total += bytes;
    } else if (file->path().filename().native().starts_with(".rushlight-") && used < anHourAgo) {
      fs::remove(file->path(), isGone);
    }
  }
  for (auto oldest = entries.begin(); total > maxBytes; total -= oldest++->second.second)
    fs::remove(oldest->second.first, isGone);
}

void CacheEntry::store(const ProgramFile &built) const try {
  // Checked first, as a program with its weights inline may take long to encode.
  uint64_t bytes = built.compiled->machineCode.size();
  for (const HostTensor &literal : built.compiled->plan.literals)
    bytes += literal.type.getByteCount();
  if (bytes > maxBytes / 4)
    return;
  OutputFiles files;
  writeRushFile(files.create(path), built);
  files.commit();
  evict(path.parent_path(), maxBytes);
} catch (const Error &) {
  return;
}

#include "rushlight/Formats/CacheFolder.h"

#include "rushlight/Formats/PrivatePaths.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Parse.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>
#include <vector>

using namespace rushlight;
namespace fs = std::filesystem;

static std::string getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static uint64_t getMaxBytes(uint32_t defaultMegabytes) {
  std::string text = getVariable("RUSHLIGHT_CACHE_MB");
  std::optional<uint32_t> megabytes = text.empty() ? defaultMegabytes : parseNumber<uint32_t>(text);
  if (!megabytes)
    fail("RUSHLIGHT_CACHE_MB must be a whole number, or 0 for no cache, not '{}'", text);
  return uint64_t(*megabytes) * 1'000'000;
}

static fs::path findHome() {
  if (std::string home = getVariable("HOME"); !home.empty())
    return home;
  constexpr size_t recordBytes = 16 << 10;
  std::vector<char> text(recordBytes);
  passwd record, *user = nullptr;
  getpwuid_r(getuid(), &record, text.data(), recordBytes, &user);
  return user ? user->pw_dir : "";
}

static fs::path findFolder() {
  if (std::string own = getVariable("RUSHLIGHT_CACHE_DIR"); !own.empty())
    return own;
  fs::path caches = getVariable("XDG_CACHE_HOME");
  if (caches.empty())
    caches = findHome() / ".cache";
  return caches.is_absolute() ? caches / "rushlight/code" : fs::path();
}

/// `fs::create_directories` would leave their permissions to the umask.
static void createPrivateFolders(const fs::path &folder) {
  fs::path parent;
  for (const fs::path &name : folder)
    mkdir((parent /= name).c_str(), S_IRWXU);
}

std::optional<CacheFolder> CacheFolder::prepare(uint32_t defaultMegabytes, const fs::path &inner) {
  uint64_t maxBytes = getMaxBytes(defaultMegabytes);
  fs::path wanted = findFolder();
  if (maxBytes == 0 || wanted.empty())
    return std::nullopt;
  createPrivateFolders(wanted / inner);
  std::error_code error;
  fs::path folder = fs::canonical(wanted / inner, error);
  if (error || !isPrivateFolder(folder))
    return std::nullopt;
  return CacheFolder{folder, maxBytes};
}

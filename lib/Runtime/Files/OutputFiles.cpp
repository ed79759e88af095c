#include "rushlight/Runtime/Files/OutputFiles.h"

#include "Descriptor.h"
#include "rushlight/Runtime/Files/InputFile.h"
#include "rushlight/Support/Parse.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <list>
#include <random>
#include <sys/stat.h>

using namespace rushlight;
namespace fs = std::filesystem;

void FileContents::append(std::string text) {
  auto owner = std::make_shared<std::string>(std::move(text));
  pieces.push_back({{owner, reinterpret_cast<std::byte *>(owner->data())}, int64_t(owner->size())});
}

void FileContents::append(const HostTensor &tensor) {
  pieces.push_back({tensor.data, tensor.type.getByteCount()});
}

[[noreturn]] static void failToWrite(const std::string &path, int cause = errno) {
  fail("cannot write {}: {}", path, std::strerror(cause));
}

/// The descriptor that a name such as `/proc/self/fd/1` stands for.
static std::optional<int> findOwnDescriptor(const fs::path &path) {
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", ignored))
    return std::nullopt;
  return parseNumber<int>(path.filename().native());
}

/// Follows symbolic links, even to a file that does not exist yet, so that they stay links.
static fs::path findTarget(const std::string &path) {
  constexpr int maxLinks = 40;
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < maxLinks; ++links) {
    fs::path folder = fs::canonical(target.parent_path(), error);
    if (error)
      failToWrite(path, error.value());
    target = folder / target.filename();
    if (findOwnDescriptor(target) || !fs::is_symlink(target, error))
      return target;
    target = folder / fs::read_symlink(target, error);
  }
  failToWrite(path, ELOOP);
}

static bool isStream(const fs::path &target) {
  std::error_code ignored;
  return findOwnDescriptor(target) || fs::is_other(target, ignored);
}

static void writeAndClose(Descriptor file, const FileContents &contents, const std::string &path,
                          bool waitsForDisk = false) {
  if (!file.isOpen())
    failToWrite(path);
  for (const auto &[data, bytes] : contents.getPieces())
    if (!file.write({reinterpret_cast<const char *>(data.get()), size_t(bytes)}))
      failToWrite(path);
  if ((waitsForDisk && fdatasync(file.get()) != 0 && errno != EINVAL) || !file.close())
    failToWrite(path);
}

namespace {
/// A new version of a file, written beside it so that renaming can put it in place.
class Replacement {
public:
  Replacement(std::string path, fs::path target)
      : path(std::move(path)), target(std::move(target)), draft(nameSibling()),
        backup(nameSibling()) {}

  ~Replacement() {
    unlink(draft.c_str());
    unlink(backup.c_str());
  }

  void write(const FileContents &contents, bool keepsOldContents) {
    struct stat old;
    hasOldFile = stat(target.c_str(), &old) == 0;
    Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.isOpen() && hasOldFile) {
      fchmod(file.get(), old.st_mode & ACCESSPERMS);
      if (keepsOldContents && !file.write(InputFile(target).getBytes()))
        failToWrite(path);
    }
    // Otherwise a power cut just after the renaming could leave neither version.
    writeAndClose(std::move(file), contents, path, /*waitsForDisk=*/hasOldFile);
  }

  void install() {
    // Without hard links there is no undoing, which matters only if a later rename fails.
    [[maybe_unused]] int status = link(target.c_str(), backup.c_str());
    if (rename(draft.c_str(), target.c_str()) != 0)
      failToWrite(path);
    isInstalled = true;
  }

  void undo() {
    if (isInstalled)
      hasOldFile ? rename(backup.c_str(), target.c_str()) : unlink(target.c_str());
  }

private:
  fs::path nameSibling() const {
    std::random_device random;
    return target.parent_path() / format(".rushlight-{}{}", random(), random());
  }

  std::string path;
  fs::path target, draft, backup;
  bool hasOldFile = false, isInstalled = false;
};
} // namespace

void OutputFiles::checkWritable(const std::string &path) {
  fs::path target = findTarget(path);
  std::error_code ignored;
  if (isStream(target))
    return;
  if (fs::is_directory(target, ignored))
    failToWrite(path, EISDIR);
  if ((access(target.c_str(), W_OK) != 0 && errno != ENOENT) ||
      access(target.parent_path().c_str(), W_OK) != 0)
    failToWrite(path);
}

OutputFiles::File &OutputFiles::find(const std::string &path) {
  std::string target = findTarget(path);
  for (File &file : files)
    if (file.target == target)
      return file;
  checkWritable(path);
  return files.emplace_back(File{path, target});
}

FileContents &OutputFiles::create(const std::string &path) {
  File &file = find(path);
  if (!file.contents.getPieces().empty() && !isStream(file.target))
    fail("{} is given as an output twice, so the second would replace the first", path);
  file.keepsOldContents = false;
  return file.contents;
}

FileContents &OutputFiles::extend(const std::string &path) { return find(path).contents; }

void OutputFiles::commit() {
  std::list<Replacement> replacements;
  std::vector<const File *> streams;
  for (const File &file : files) {
    if (isStream(file.target))
      streams.push_back(&file);
    else
      replacements.emplace_back(file.path, file.target).write(file.contents, file.keepsOldContents);
  }
  for (const File *file : streams) {
    std::optional<int> own = findOwnDescriptor(file->target);
    Descriptor stream(own ? dup(*own) : open(file->target.c_str(), O_WRONLY | O_CLOEXEC));
    writeAndClose(std::move(stream), file->contents, file->path);
  }
  try {
    for (Replacement &replacement : replacements)
      replacement.install();
  } catch (const Error &) {
    for (Replacement &replacement : replacements)
      replacement.undo();
    throw;
  }
  files.clear();
}

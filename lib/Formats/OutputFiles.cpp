#include "rushlight/Formats/OutputFiles.h"

#include "DeferredSignals.h"
#include "rushlight/Formats/InputFile.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/Descriptor.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <list>
#include <random>
#include <set>
#include <sys/file.h>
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

/// Gives up on a signal that waits to end the process.
static void writeBytes(const Descriptor &file, std::string_view bytes, const std::string &path) {
  constexpr size_t bytesBetweenChecks = 16 << 20;
  while (!bytes.empty()) {
    if (DeferredSignals::isPending())
      failToWrite(path, EINTR);
    ssize_t count = write(file.get(), bytes.data(), std::min(bytes.size(), bytesBetweenChecks));
    if (count < 0 && errno != EINTR)
      failToWrite(path);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

static void writeContents(const Descriptor &file, const FileContents &contents,
                          const std::string &path) {
  MappedFiles origins;
  for (const FileContents::Piece &piece : contents.getPieces())
    origins.add(piece.data);
  origins.read([&] {
    for (const auto &[data, bytes] : contents.getPieces())
      writeBytes(file, {reinterpret_cast<const char *>(data.get()), size_t(bytes)}, path);
  });
}

/// Goes on without the lock on a file system that has none.
static void lockFile(const Descriptor &file, const std::string &path) {
  while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR)
    if (DeferredSignals::isPending())
      failToWrite(path, EINTR);
}

namespace {
using Inode = std::pair<dev_t, ino_t>;

/// A new version of a file, written beside it so that renaming can put it in place.
class Replacement {
public:
  Replacement(std::string path, fs::path target)
      : path(std::move(path)), target(std::move(target)), draftName(nameSibling()),
        backupName(nameSibling()) {}

  ~Replacement() {
    unlink(draftName.c_str());
    unlink(backupName.c_str());
    if (isPlaceholder && !isInstalled)
      unlink(target.c_str());
  }

  /// Waits until no other process is extending the file, and keeps them out from then on. `held`
  /// has the files that this one has locked, perhaps under other names.
  void takeTurn(std::set<Inode> &held) {
    for (bool isCurrent = false; !isCurrent;) {
      old = Descriptor(open(target.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      isPlaceholder = old.isOpen();
      if (!isPlaceholder && errno == EEXIST) {
        old = Descriptor(open(target.c_str(), O_RDWR | O_CLOEXEC));
        if (!old.isOpen() && errno == ENOENT)
          continue;
      }
      struct stat locked, named;
      if (!old.isOpen() || fstat(old.get(), &locked) != 0)
        failToWrite(path);
      Inode inode(locked.st_dev, locked.st_ino);
      // If the wait fails, the name may already be that of another process's file.
      bool isOwn = std::exchange(isPlaceholder, false);
      if (!held.contains(inode))
        lockFile(old, path);
      // Whoever had the lock before may have put a new version in place.
      isCurrent = stat(target.c_str(), &named) == 0 && Inode(named.st_dev, named.st_ino) == inode;
      isPlaceholder = isOwn && isCurrent;
      if (isCurrent)
        held.insert(inode);
    }
  }

  void write(const FileContents &contents) {
    struct stat status;
    hasOldFile = !isPlaceholder && stat(target.c_str(), &status) == 0;
    createDraft();
    if (hasOldFile)
      fchmod(draft.get(), status.st_mode & ACCESSPERMS);
    if (old.isOpen()) {
      lockFile(draft, path); // The turn lasts for as long as `undo` may follow.
      InputFile kept(target);
      writeBytes(draft, kept.getBytes(), path);
      kept.requireUnchanged();
    }
    writeContents(draft, contents, path);
    // Otherwise a power cut just after the renaming could leave neither version.
    if (hasOldFile && fdatasync(draft.get()) != 0 && errno != EINVAL)
      failToWrite(path);
    // NFS reports a full disk only when a descriptor is closed.
    if (!Descriptor(dup(draft.get())).close())
      failToWrite(path);
  }

  void install() {
    if (!isDraftNamed && linkat(AT_FDCWD, getDraftLink().c_str(), AT_FDCWD, draftName.c_str(),
                                AT_SYMLINK_FOLLOW) != 0)
      failToWrite(path);
    // Without hard links there is no undoing, which matters only if a later rename fails.
    [[maybe_unused]] int status = link(target.c_str(), backupName.c_str());
    if (rename(draftName.c_str(), target.c_str()) != 0)
      failToWrite(path);
    isInstalled = true;
  }

  void undo() {
    if (isInstalled)
      hasOldFile ? rename(backupName.c_str(), target.c_str()) : unlink(target.c_str());
  }

private:
  /// Where the file system allows, it has no name, so that even SIGKILL leaves nothing behind.
  void createDraft() {
    draft = Descriptor(open(target.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    isDraftNamed = !draft.isOpen() || access(getDraftLink().c_str(), F_OK) != 0;
    if (isDraftNamed)
      draft = Descriptor(open(draftName.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!draft.isOpen())
      failToWrite(path);
  }

  std::string getDraftLink() const { return format("/proc/self/fd/{}", draft.get()); }

  fs::path nameSibling() const {
    std::random_device random;
    return target.parent_path() / format(".rushlight-{}{}", random(), random());
  }

  std::string path;
  fs::path target, draftName, backupName;
  /// The old file is open only if it is being extended.
  Descriptor old, draft;
  /// Whether the old file is an empty one, made only to be locked.
  bool isPlaceholder = false;
  bool hasOldFile = false, isDraftNamed = false, isInstalled = false;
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
  DeferredSignals deferred;
  std::vector<const File *> streams, regular;
  for (const File &file : files)
    (isStream(file.target) ? streams : regular).push_back(&file);
  // All processes lock in one order, so that no two wait for each other.
  std::ranges::sort(regular, {}, &File::target);
  std::list<Replacement> replacements;
  std::set<Inode> locked;
  for (const File *file : regular) {
    Replacement &replacement = replacements.emplace_back(file->path, file->target);
    if (file->keepsOldContents)
      replacement.takeTurn(locked);
    replacement.write(file->contents);
  }
  for (const File *file : streams) {
    std::optional<int> own = findOwnDescriptor(file->target);
    Descriptor stream(own ? dup(*own) : open(file->target.c_str(), O_WRONLY | O_CLOEXEC));
    if (!stream.isOpen())
      failToWrite(file->path);
    writeContents(stream, file->contents, file->path);
    if (!stream.close())
      failToWrite(file->path);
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

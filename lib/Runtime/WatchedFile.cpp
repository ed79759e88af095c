#include "rushlight/Runtime/WatchedFile.h"

#include "LostPages.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

using namespace rushlight;
using namespace std::chrono_literals;

static bool isSameTime(timespec lhs, timespec rhs) {
  return lhs.tv_sec == rhs.tv_sec && lhs.tv_nsec == rhs.tv_nsec;
}

/// Linux stamps files with a clock that ticks every few milliseconds. A write within the same tick
/// as the one before it would leave no trace.
static void waitForNextTick(timespec lastChange) {
  constexpr auto longestTick = 10ms;
  for (auto waited = 0ms; waited <= longestTick; ++waited) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (!isSameTime(now, lastChange))
      return;
    std::this_thread::sleep_for(1ms);
  }
}

WatchedFile::WatchedFile(std::string path, int descriptor)
    : path(std::move(path)), descriptor(descriptor) {
  fstat(descriptor, &opened);
  waitForNextTick(opened.st_ctim);
  firstName = readName();
}

WatchedFile::~WatchedFile() { close(descriptor); }

std::string WatchedFile::readName() const {
  std::error_code ignored;
  return std::filesystem::read_symlink(format("/proc/self/fd/{}", descriptor), ignored);
}

bool WatchedFile::hasChanged() const {
  struct stat now{};
  if (hasLostPages || fstat(descriptor, &now) != 0 || now.st_size != opened.st_size ||
      !isSameTime(now.st_mtim, opened.st_mtim))
    return true;
  // `cp -p` may put the same modification time back, but no one can set the time of the last change
  // of status. That also moves for harmless reasons, though.
  return !isSameTime(now.st_ctim, opened.st_ctim) && now.st_nlink == opened.st_nlink &&
         now.st_mode == opened.st_mode && now.st_uid == opened.st_uid &&
         now.st_gid == opened.st_gid && readName() == firstName;
}

void WatchedFile::requireUnchanged() const {
  if (hasChanged())
    fail("{} has changed or become unreadable since it was opened; load the program again. To "
         "replace a file that is in use, write a new one and rename it",
         path);
}

namespace {
/// The deleter of a mapped buffer, by which its file is found.
struct Unmapper {
  void operator()(std::byte *) const {
    uncoverRange(covered);
    munmap(pages.data(), pages.size());
    file.reset();
  }

  /// Weak pointers to the buffer keep its deleter alive, but must not keep the file open.
  mutable std::shared_ptr<const WatchedFile> file;
  std::span<std::byte> pages;
  CoveredRange *covered;
};
} // namespace

Buffer WatchedFile::map(int64_t offset, int64_t length, bool isWritable) {
  static const int64_t pageBytes = sysconf(_SC_PAGESIZE);
  int64_t lead = offset % pageBytes;
  size_t mappedBytes = (lead + length + pageBytes - 1) / pageBytes * pageBytes;
  void *mapping = mmap(nullptr, mappedBytes, PROT_READ | (isWritable ? PROT_WRITE : 0),
                       MAP_PRIVATE | MAP_NORESERVE, descriptor, offset - lead);
  if (mapping == MAP_FAILED)
    fail("cannot read {}: {}", path, std::strerror(errno));
  std::span pages(static_cast<std::byte *>(mapping), mappedBytes);
  return {pages.data() + lead,
          Unmapper{shared_from_this(), pages, coverRange(pages, hasLostPages)}};
}

void MappedFiles::add(const Buffer &buffer) {
  const auto *mapping = std::get_deleter<Unmapper>(buffer);
  if (!mapping)
    return;
  auto use = std::ranges::find(files, mapping->file, &Use::file);
  (use == files.end() ? files.emplace_back(Use{mapping->file}) : *use).buffers.emplace_back(buffer);
}

void MappedFiles::dropUnused() {
  std::erase_if(files, [](const Use &use) {
    return std::ranges::all_of(use.buffers, &std::weak_ptr<std::byte>::expired);
  });
}

void MappedFiles::requireUnchanged() const {
  for (const Use &use : files)
    use.file->requireUnchanged();
}

void MappedFiles::prepareToRead() const {
  if (!files.empty())
    catchLostPages();
  requireUnchanged();
}

#include "rushlight/Formats/InputFile.h"

#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/Descriptor.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/stat.h>

using namespace rushlight;

/// Smaller parts are copied: that is faster, and a process may have only so many mappings.
static constexpr int64_t minMappedBytes = 64 << 10;
/// So are the parts of smaller files, whose programs are too quick to check a file at each call.
static constexpr int64_t minMappedFileBytes = 16 << 20;
/// A file this small is read at once and closed, as a process may have only so many descriptors.
static constexpr int64_t maxCopiedFileBytes = 1 << 20;

struct InputFile::State {
  std::string path;
  /// Null if `mapping` is a copy.
  std::shared_ptr<WatchedFile> file;
  Buffer mapping;
  uint64_t size = 0;
};

[[noreturn]] static void failToRead(const std::string &path) {
  fail("cannot read {}: {}", path, std::strerror(errno));
}

/// Copies a pipe into a file in memory, which can be mapped like any other.
static Descriptor drain(const Descriptor &pipe, const std::string &path) {
  Descriptor copy(memfd_create("input", MFD_CLOEXEC));
  std::string block(1 << 16, 0);
  while (ssize_t count = TEMP_FAILURE_RETRY(read(pipe.get(), block.data(), block.size())))
    if (count < 0 || !copy.write({block.data(), size_t(count)}))
      failToRead(path);
  return copy;
}

InputFile::InputFile(const std::string &path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status;
  if (!file.isOpen() || fstat(file.get(), &status) != 0)
    failToRead(path);
  if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))
    file = drain(file, path);
  else if (!S_ISREG(status.st_mode))
    fail("cannot read {}: it is a {}, not a file", path,
         S_ISDIR(status.st_mode) ? "folder" : "device");
  adopt(path, file.release());
}

InputFile::InputFile(const std::string &name, std::string_view bytes) {
  Descriptor file(memfd_create("input", MFD_CLOEXEC));
  if (!file.isOpen() || !file.write(bytes))
    failToRead(name);
  adopt(name, file.release());
}

void InputFile::adopt(const std::string &path, int descriptor) {
  state = std::make_shared<State>(path, std::make_shared<WatchedFile>(path, descriptor));
  state->size = state->file->getSize();
  if (state->size > 0)
    state->mapping = state->file->map(0, state->size, /*isWritable=*/false);
  if (state->size <= maxCopiedFileBytes) {
    state->mapping = load(getBytes(), /*alignment=*/1);
    state->file = nullptr;
  }
}

const std::string &InputFile::getPath() const { return state->path; }

void InputFile::requireUnchanged() const {
  if (state->file)
    state->file->requireUnchanged();
}

std::string_view InputFile::getBytes() const {
  return {reinterpret_cast<const char *>(state->mapping.get()), state->size};
}

void InputFile::releasePages() const {
  if (state->file)
    madvise(state->mapping.get(), state->size, MADV_DONTNEED);
}

std::string_view InputFile::slice(uint64_t offset, uint64_t length, std::string_view what) const {
  if (offset > state->size || length > state->size - offset)
    reject("the file is cut off or corrupt: it has {}, but {} needs {} at offset {}",
           countOf(state->size, "byte"), what, length, offset);
  return getBytes().substr(offset, length);
}

Buffer InputFile::load(std::string_view part, int64_t alignment) const {
  int64_t offset = part.data() - getBytes().data(), length = part.size();
  if (length >= minMappedBytes && state->size >= minMappedFileBytes && offset % alignment == 0) {
    requireUnchanged();
    return state->file->map(offset, length, /*isWritable=*/true);
  }
  // Copying from the mapping would keep its pages resident as well.
  Buffer copy = allocateBuffer(length);
  if (!state->file) {
    part.copy(reinterpret_cast<char *>(copy.get()), length);
    return copy;
  }
  for (int64_t done = 0, count = 0; done < length; done += count) {
    count = TEMP_FAILURE_RETRY(
        pread(state->file->getDescriptor(), copy.get() + done, length - done, offset + done));
    if (count < 0)
      failToRead(getPath());
    if (count == 0)
      reject("the file shrank while it was being read");
  }
  requireUnchanged();
  return copy;
}

std::string rushlight::findOrigin(const std::string &path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? std::filesystem::canonical(path, ignored)
                                                         : "";
}

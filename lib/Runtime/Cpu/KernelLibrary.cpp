#include "KernelLibrary.h"

#include "rushlight/Support/Descriptor.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Forks.h"

#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
#include <sys/stat.h>

using namespace rushlight;

/// Path components that encode a number but stay in the same folder: `/.` for each bit that is set,
/// and `/` for each that is not.
static std::string encodeInPath(uint64_t number) {
  std::string path;
  for (; number > 0; number /= 2)
    path += number % 2 ? "/." : "/";
  return path;
}

static void *openByName(const std::string &name) {
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    std::string_view cause = dlerror();
    fail("cannot load the kernels: {}",
         cause.starts_with(name + ": ") ? cause.substr(name.size() + 2) : cause);
  }
  return library;
}

/// Opens a memory file by its path under /proc, and closes the descriptor. Its number is then
/// reused while the library keeps that path as its name, which needs two precautions:
/// - `dlopen` returns the old library for a name that it knows, so the name encodes the inode.
/// - A debugger opens the name, and would wait for ever on a pipe that has got the same number. So
///   the path goes through the descriptor of a folder, and no pipe can be opened as a folder.
static void *openFromMemory(const std::string &sharedLibrary) {
  std::error_code error;
  std::string process = std::filesystem::canonical("/proc/self", error);
  if (error)
    fail("cannot load the kernels without /proc: {}", error.message());
  Descriptor folder(open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC));
  Descriptor file(folder.isOpen() ? memfd_create("rushlight-kernels", MFD_CLOEXEC) : -1);
  struct stat status;
  if (!file.isOpen() || !file.write(sharedLibrary) || fstat(file.get(), &status) != 0)
    fail("cannot load the kernels: {}", std::strerror(errno));
  return openByName(
      format("{}/fd/{}{}/{}", process, folder.get(), encodeInPath(status.st_ino), file.get()));
}

/// perf and gdb read names only from a file with a path. It stays, as a report is made later.
static void *openFromFolder(const std::string &sharedLibrary, const char *folder) {
  auto require = [&](bool hasSucceeded) {
    if (!hasSucceeded)
      fail("cannot write the kernels to RUSHLIGHT_KERNEL_DIR, '{}': {}", folder,
           std::strerror(errno));
  };
  struct stat status;
  require((mkdir(folder, S_IRWXU) == 0 || errno == EEXIST) && stat(folder, &status) == 0);
  // In a sticky folder, such as /tmp, only the owners can replace a file.
  bool isShared = (status.st_mode & (S_IWGRP | S_IWOTH)) && !(status.st_mode & S_ISVTX);
  if (isShared || (status.st_uid != geteuid() && status.st_uid != 0))
    fail("others can write to RUSHLIGHT_KERNEL_DIR, '{}', and its files are run; name a new folder",
         folder);
  std::error_code ignored;
  std::string path = std::filesystem::absolute(folder, ignored) / "rushlight-kernels-XXXXXX.so";
  Descriptor file(mkostemps(path.data(), int(std::strlen(".so")), O_CLOEXEC));
  require(file.isOpen());
  bool isWritten = file.write(sharedLibrary) && file.close();
  if (!isWritten)
    unlink(path.c_str());
  require(isWritten);
  return openByName(path);
}

static void *openLibrary(const std::string &sharedLibrary) {
  const char *folder = secure_getenv("RUSHLIGHT_KERNEL_DIR");
  return folder && *folder ? openFromFolder(sharedLibrary, folder) : openFromMemory(sharedLibrary);
}

runtime::LoadedCode runtime::loadKernelLibrary(const std::string &sharedLibrary,
                                               std::span<const std::string> symbols) {
  if (symbols.empty())
    return {};
  ForkDelay whileLoading;
  auto unload = [](void *library) {
    ForkDelay whileUnloading;
    dlclose(library);
  };
  LoadedCode code{.library = {openLibrary(sharedLibrary), unload}};
  for (const std::string &symbol : symbols) {
    code.kernels.push_back(dlsym(code.library.get(), symbol.c_str()));
    if (!code.kernels.back())
      fail("the machine code lacks the kernel '{}'", symbol);
  }
  return code;
}

#include "KernelLibrary.h"

#include "rushlight/Support/Descriptor.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Forks.h"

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
  std::string name =
      format("{}/fd/{}{}/{}", process, folder.get(), encodeInPath(status.st_ino), file.get());
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    std::string_view cause = dlerror();
    fail("cannot load the kernels: {}",
         cause.starts_with(name + ": ") ? cause.substr(name.size() + 2) : cause);
  }
  return library;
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
  LoadedCode code{.library = {openFromMemory(sharedLibrary), unload}};
  for (const std::string &symbol : symbols) {
    code.kernels.push_back(dlsym(code.library.get(), symbol.c_str()));
    if (!code.kernels.back())
      fail("the machine code lacks the kernel '{}'", symbol);
  }
  return code;
}

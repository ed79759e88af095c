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

/// A number as a part of a path that leads nowhere: `/.` for each bit that is set, else `/`.
static std::string spellAsDetour(uint64_t number) {
  std::string detour;
  for (; number > 0; number /= 2)
    detour += number % 2 ? "/." : "/";
  return detour;
}

/// No descriptor stays open, so the library's name outlasts the file that it led to:
/// - The loader takes a known name for a known library, so the name spells out the file's inode.
/// - A debugger opens the name, and would wait for ever on a pipe that has got the same number. So
///   the name goes through the descriptor of a folder, which no pipe can stand in for.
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
      format("{}/fd/{}{}/{}", process, folder.get(), spellAsDetour(status.st_ino), file.get());
  void *library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    std::string_view cause = dlerror();
    fail("cannot load the kernels: {}",
         cause.starts_with(name + ": ") ? cause.substr(name.size() + 2) : cause);
  }
  return library;
}

KernelLibrary::KernelLibrary(const std::string &sharedLibrary,
                             const std::vector<std::string> &symbols) {
  if (symbols.empty())
    return;
  ForkDelay whileLoading;
  handle = {openFromMemory(sharedLibrary), [](void *library) {
              ForkDelay whileUnloading;
              dlclose(library);
            }};
  for (const std::string &symbol : symbols) {
    kernels.push_back(reinterpret_cast<Kernel>(dlsym(handle.get(), symbol.c_str())));
    if (!kernels.back())
      fail("the machine code lacks the kernel '{}'", symbol);
  }
}

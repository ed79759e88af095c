#include "KernelLibrary.h"

#include "rushlight/Support/Error.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <sys/mman.h>

using namespace rushlight;

KernelLibrary::KernelLibrary(const std::string &sharedLibrary,
                             const std::vector<std::string> &symbols) {
  if (symbols.empty())
    return;
  int descriptor = memfd_create("rushlight-kernels", MFD_CLOEXEC);
  FILE *stream = descriptor < 0 ? nullptr : fdopen(descriptor, "w");
  if (!stream)
    fail("cannot load the kernels: {}", std::strerror(errno));
  std::shared_ptr<FILE> file(stream, std::fclose);
  if (std::fwrite(sharedLibrary.data(), sharedLibrary.size(), 1, stream) != 1 ||
      std::fflush(stream))
    fail("cannot load the kernels: {}", std::strerror(errno));

  void *library = dlopen(format("/proc/self/fd/{}", descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail("cannot load the kernels: {}", dlerror());
  // The loader knows a library by its path, so the descriptor's number must stay taken.
  handle = {library, [file](void *loaded) { dlclose(loaded); }};
  for (const std::string &symbol : symbols) {
    kernels.push_back(reinterpret_cast<Kernel>(dlsym(library, symbol.c_str())));
    if (!kernels.back())
      fail("the machine code lacks the kernel '{}'", symbol);
  }
}

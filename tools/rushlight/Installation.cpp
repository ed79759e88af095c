#include "Installation.h"

#include <dlfcn.h>

using namespace rushlight;

std::filesystem::path tool::findPrefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

static const CompilerLibrary &loadCompiler() {
  std::filesystem::path path = tool::findPrefix() / "lib/rushlight/librushlight-compiler.so";
  void *library = dlopen(path.c_str(), RTLD_LAZY);
  void *compiler = library ? dlsym(library, "rushlightCompiler") : nullptr;
  if (!compiler)
    fail("the compiler cannot be loaded: {}", dlerror());
  return *static_cast<const CompilerLibrary *>(compiler);
}

const CompilerLibrary &tool::getCompiler() {
  static const CompilerLibrary &compiler = loadCompiler();
  return compiler;
}

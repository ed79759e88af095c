#include "Module.h"

#include "rushlight/Runtime/Cuda/Kernel.h"

#include <array>

using namespace rushlight;
using namespace rushlight::cuda;

CUfunc_st *Module::Kernel::prepare(size_t step, int sharedBytes) {
  std::lock_guard lock(module.entryMutex);
  entries.resize(std::max(entries.size(), step + 1));
  Entry &entry = entries[step];
  if (!entry.function)
    Context::Scope(module.context)
        .driver.cuModuleGetFunction(&entry.function, module.handle,
                                    getEntryName(symbol, step).c_str());
  if (sharedBytes > entry.allowedSharedBytes) {
    Context::Scope(module.context)
        .driver.cuFuncSetAttribute(entry.function, FunctionAttribute::MaxDynamicSharedBytes,
                                   sharedBytes);
    entry.allowedSharedBytes = sharedBytes;
  }
  return entry.function;
}

void Module::assemble(const std::string &ptx) {
  Context::Scope scope(context);
  std::array<char, 4096> log{};
  std::array options = {JitOption::ErrorLog, JitOption::ErrorLogBytes};
  // A number goes in the place of a pointer.
  std::array<void *, 2> values = {log.data(), reinterpret_cast<void *>(log.size() - 1)};
  CUmod_st *loaded = nullptr;
  Result result = scope.driver.cuModuleLoadDataEx.unchecked(&loaded, ptx.c_str(), options.size(),
                                                            options.data(), values.data());
  if (result == Result::UnsupportedPtxVersion)
    fail(ErrorKind::Unsupported,
         "the NVIDIA driver is too old for this program's PTX; update it, or compile for sm_80");
  if (result != Result::Success)
    fail(result == Result::OutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Other,
         "the NVIDIA driver cannot load the kernels: {}{}{}", describeResult(result),
         log[0] ? "\n" : "", log.data());
  handle = loaded;
}

runtime::LoadedCode Module::load(const Context &context, const std::string &ptx,
                                 std::span<const std::string> symbols) {
  auto module = std::make_shared<Module>(context);
  if (!symbols.empty())
    module->assemble(ptx);
  runtime::LoadedCode code{module};
  module->kernels.reserve(symbols.size());
  for (const std::string &symbol : symbols)
    code.kernels.push_back(&module->kernels.emplace_back(*module, symbol));
  return code;
}

Module::~Module() {
  if (handle)
    context.cleanUp([&](const Driver &driver) {
      graphs.clear(driver);
      driver.cuModuleUnload.unchecked(handle);
    });
}

/// Modules, their kernels, and launches.
#include "Driver/Streams.h"

#include <algorithm>

using namespace gpusim;

namespace {

struct LoadedModule {
  LoadedModule(const char *text, Device &device) : syntax(text), device(device) {}

  Module syntax;
  Device &device;
  Addresses globals;
  std::map<const Function *, CUfunction> entries;
  bool isLoaded = true;
};

struct Entry {
  /// It is decoded at its first use.
  const Kernel &getKernel() {
    if (!kernel)
      kernel = decodeKernel(module->syntax, function, module->globals);
    return *kernel;
  }

  std::shared_ptr<LoadedModule> module;
  const Function &function;
  std::optional<Kernel> kernel;
  /// Until it is set, the limit is what static shared memory leaves of the default.
  std::optional<uint64_t> maxDynamicSharedBytes;
};

} // namespace

static auto &modules = makeLasting<Handles<CUmodule, LoadedModule>>("module");
static auto &entries = makeLasting<Handles<CUfunction, Entry>>("function");

static void checkVersions(const Module &module, const Device &device) {
  int major = getDriverVersion() / 1000, minor = getDriverVersion() % 1000 / 10;
  // CUDA 12.6 brought no new version of PTX.
  int newest = (major - 4) * 10 + minor - (major == 12 && minor >= 6);
  if (module.version > newest)
    refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "");
  if (module.target > device.architecture)
    refuse(CUDA_ERROR_INVALID_PTX, "code for sm_{} cannot run on sm_{}", module.target,
           device.architecture);
}

static void allocateGlobals(LoadedModule &module) {
  Memory &memory = getMachine().memory;
  const auto &variables = module.syntax.variables;
  for (const auto &[name, variable] : variables) {
    if (variable.space != Space::Global && variable.space != Space::Constant)
      continue;
    Allocation &allocation = memory.allocate(module.device.index, variable.bytes);
    allocation.space = variable.space;
    std::fill_n(allocation.data, variable.bytes, std::byte());
    std::ranges::copy(std::as_bytes(std::span(variable.initial)), allocation.data);
    module.globals[&variable] = allocation.start;
  }
  for (const auto &[variable, address] : module.globals) {
    for (const auto &[position, name, offset] : variable->pointers) {
      if (!variables.contains(name) || !module.globals.contains(&variables.at(name)))
        refuse(CUDA_ERROR_INVALID_PTX, "'{}' is not a global variable", name);
      uint64_t pointer = module.globals[&variables.at(name)] + offset;
      std::memcpy(memory.findNearest(address)->data + position, &pointer, sizeof(pointer));
    }
  }
}

static CUmodule load(const void *image) {
  requireValue(image, "the image is null");
  auto module =
      std::make_shared<LoadedModule>(static_cast<const char *>(image), getCurrentDevice());
  checkVersions(module->syntax, module->device);
  allocateGlobals(*module);
  countEvent("module_loads");
  return modules.add(module);
}

static void writeErrorLog(const char *message, std::span<CUjit_option> options, void **values) {
  auto buffer = std::ranges::find(options, CU_JIT_ERROR_LOG_BUFFER);
  auto size = std::ranges::find(options, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  if (buffer == options.end() || size == options.end())
    return;
  // The size is the option's value itself, and becomes the length of the log.
  void *&sizeValue = values[size - options.begin()];
  size_t capacity = uint32_t(reinterpret_cast<uintptr_t>(sizeValue));
  size_t length =
      std::snprintf(static_cast<char *>(values[buffer - options.begin()]), capacity, "%s", message);
  sizeValue = reinterpret_cast<void *>(std::min(length, capacity));
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  return enter(__func__, [&] {
    try {
      *module = load(image);
      writeErrorLog("", {options, count}, values);
    } catch (const Refusal &refusal) {
      writeErrorLog(refusal.what(), {options, count}, values);
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return enter(__func__, [&] {
    if (&modules[handle]->device != &getCurrentDevice())
      refuse(CUDA_ERROR_INVALID_CONTEXT, "the module belongs to another context");
    std::shared_ptr<LoadedModule> module = modules.remove(handle);
    module->isLoaded = false;
    for (const auto &[function, entry] : module->entries)
      entries.remove(entry);
    for (const auto &[variable, address] : module->globals)
      getMachine().memory.release(*getMachine().memory.findNearest(address));
  });
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule moduleHandle, const char *name) {
  return enter(__func__, [&] {
    getCurrentDevice();
    const std::shared_ptr<LoadedModule> &module = modules[moduleHandle];
    auto found = module->syntax.functions.find(name);
    if (found == module->syntax.functions.end() || !found->second.isEntry)
      refuse(CUDA_ERROR_NOT_FOUND, "");
    CUfunction &entry = module->entries[&found->second];
    if (!entry)
      entry = entries.add(std::make_shared<Entry>(Entry{module, found->second}));
    *handle = entry;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return enter(__func__, [&] {
    Entry &entry = *entries[handle];
    requireValue(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 "the simulator lacks that attribute");
    int limit = entry.module->device.getMaxSharedBytes() - entry.getKernel().sharedBytes;
    if (value < 0 || value > limit)
      refuse(CUDA_ERROR_INVALID_VALUE,
             "kernel {}: {} bytes of dynamic shared memory are past the limit of {}",
             entry.function.name, value, limit);
    entry.maxDynamicSharedBytes = value;
  });
}

static void checkLimits(Entry &entry, const Launch &launch) {
  const Function &function = entry.function;
  auto check = [&](const char *what, uint64_t value, uint64_t limit, uint64_t least = 1) {
    if (value < least || value > limit)
      refuse(CUDA_ERROR_INVALID_VALUE, "kernel {}: {} is {}, past the limits of {} and {}",
             function.name, what, value, least, limit);
  };
  for (int axis = 0; axis < 3; ++axis) {
    check("a size of the grid", launch.grid[axis], maxGrid[axis]);
    check("a size of the block", launch.block[axis], maxBlock[axis]);
    if (function.requiredThreads)
      check("a size of the block", launch.block[axis], (*function.requiredThreads)[axis],
            (*function.requiredThreads)[axis]);
  }
  uint64_t threads = getVolume(launch.block);
  check("the number of threads", threads, maxBlock[0]);
  if (function.maxThreads)
    check("the number of threads", threads, getVolume(*function.maxThreads));
  // Otherwise the assembler may give each thread 255 of a block's 65,536 registers.
  else if (!function.requiredThreads)
    check("without .maxntid, the number of threads", threads, 256);

  const Kernel &kernel = entry.getKernel();
  check("the size of the parameters", launch.parameters.size(), 4096, 0);
  check("the size of local memory", kernel.localBytes, 512 << 10, 0);
  check("the size of static shared memory", kernel.sharedBytes, defaultSharedBytes, 0);
  check("the size of dynamic shared memory", launch.dynamicSharedBytes,
        entry.maxDynamicSharedBytes.value_or(defaultSharedBytes - kernel.sharedBytes), 0);
}

static std::vector<std::byte> packParameters(const Function &function, void **values) {
  std::vector<uint64_t> offsets = layOutParameters(function);
  requireValue(values || function.parameters.empty(), "the kernel's parameters are null");
  std::vector<std::byte> packed(offsets.back());
  for (size_t index = 0; index < function.parameters.size(); ++index)
    std::memcpy(&packed[offsets[index]], values[index], function.parameters[index].bytes);
  return packed;
}

Work gpusim::prepareLaunch(CUfunction function, Extent grid, Extent block, unsigned sharedBytes,
                           void **parameters, void **extra) {
  const std::shared_ptr<Entry> &entry = entries[function];
  if (&entry->module->device != &getCurrentDevice())
    refuse(CUDA_ERROR_INVALID_HANDLE, "the function belongs to another context");
  requireValue(!extra, "the simulator takes parameters only as a list");
  Launch launch = {grid, block, sharedBytes, packParameters(entry->function, parameters)};
  checkLimits(*entry, launch);
  return [entry, launch]() mutable {
    if (!entry->module->isLoaded)
      refuse(CUDA_ERROR_LAUNCH_FAILED, "kernel {}: its module was unloaded before it ran",
             entry->function.name);
    getMachine().run(entry->getKernel(), launch, entry->module->device.index);
  };
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void **parameters, void **extra) {
  return enter(__func__, [&] {
    getCurrentStream(stream).enqueue(prepareLaunch(
        function, {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes, parameters, extra));
    countEvent("direct_launches");
  });
}

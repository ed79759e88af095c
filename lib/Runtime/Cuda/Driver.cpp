#include "Driver.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Forks.h"

#include <atomic>

using namespace rushlight;
using namespace rushlight::cuda;

/// It is set once, and never destroyed, as other threads may go on while the process exits.
static std::atomic<const Driver *> openedDriver;

static constexpr const char *forkAdvice =
    "start the process with 'spawn', or fork before the first use of a GPU";

static std::string describe(const Driver &driver, Result result) {
  const char *name = nullptr, *meaning = nullptr;
  if (driver.cuGetErrorName.unchecked(result, &name) != Result::Success ||
      driver.cuGetErrorString.unchecked(result, &meaning) != Result::Success)
    return format("error {}", unsigned(result));
  return format("{} ({})", name, meaning);
}

std::string cuda::describeResult(Result result) { return describe(*openedDriver, result); }

void cuda::failCall(const char *function, Result result) {
  fail(result == Result::OutOfMemory ? ErrorKind::OutOfMemory : ErrorKind::Other,
       "the NVIDIA driver reports {} from {}", describeResult(result), function);
}

static std::string spellVersion(int version) {
  return format("{}.{}", version / 1000, version % 1000 / 10);
}

static void findFunctions(Driver &driver) {
  ForkDelay forkDelay;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(ErrorKind::Unsupported, "a GPU needs the NVIDIA driver, which cannot be loaded: {}",
         dlerror());
  const char *missing = nullptr;
#define RUSHLIGHT_FIND(function, suffix, ...)                                                      \
  missing = driver.function.find(library, #function suffix) ? missing : #function suffix;
  RUSHLIGHT_DRIVER_FUNCTIONS(RUSHLIGHT_FIND)
#undef RUSHLIGHT_FIND
  // The version comes first, as it explains why a function is missing. It needs no `cuInit`.
  if (auto *ask = driver.cuDriverGetVersion.unchecked;
      ask && ask(&driver.version) == Result::Success && driver.version < minDriverVersion)
    fail(ErrorKind::Unsupported,
         "the NVIDIA driver is too old: it supports CUDA {}, and Rushlight needs CUDA {}, which "
         "comes with driver 525",
         spellVersion(driver.version), spellVersion(minDriverVersion));
  if (missing)
    fail(ErrorKind::Unsupported, "the NVIDIA driver cannot be used: libcuda.so.1 lacks {}",
         missing);
}

/// It may run on several threads at once. `cuInit` must not delay forks, as it may make one itself.
static Driver openDriver() {
  Driver driver{.forkDepth = getForkDepth()};
  findFunctions(driver);
  Result result = driver.cuInit.unchecked(0);
  if (result == Result::Success)
    result = driver.cuDeviceGetCount.unchecked(&driver.gpuCount);
  if (result == Result::StubLibrary)
    fail(ErrorKind::Unsupported,
         "a GPU needs the NVIDIA driver, but libcuda.so.1 is the toolkit's stub; take the folder "
         "'stubs' out of LD_LIBRARY_PATH");
  if (result == Result::NoDevice || (result == Result::Success && driver.gpuCount == 0))
    fail(ErrorKind::Unsupported, "the NVIDIA driver finds no GPU{}",
         std::getenv("CUDA_VISIBLE_DEVICES") ? " among those that CUDA_VISIBLE_DEVICES allows"
                                             : "");
  if (result != Result::Success)
    fail(ErrorKind::Unsupported, "the NVIDIA driver does not start: {}{}", describe(driver, result),
         result == Result::NotInitialized
             ? format(". If this process was forked from one that uses CUDA, {}", forkAdvice)
             : "");
  return driver;
}

const Driver *cuda::findDriver() noexcept {
  const Driver *driver = openedDriver;
  return driver && driver->forkDepth == getForkDepth() ? driver : nullptr;
}

const Driver &cuda::getDriver() {
  if (!openedDriver) {
    const Driver *none = nullptr, *opened = new Driver(openDriver());
    if (!openedDriver.compare_exchange_strong(none, opened))
      delete opened;
  }
  if (const Driver *driver = findDriver())
    return *driver;
  fail(ErrorKind::Usage,
       "this process was forked from one that has used a GPU, and CUDA does not survive a fork; {}",
       forkAdvice);
}

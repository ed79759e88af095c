/// The state of the stand-in driver, and what its entry points share.
#pragma once

#include "Machine/Machine.h"

#include <functional>

namespace gpusim {

/// A GPU, with its primary context.
struct Device {
  int index, architecture;
  uint64_t totalBytes;
  int retainCount = 0;
  /// A reset leaves the context's handle as it is, and makes its events stale.
  int resetCount = 0;
  /// Once work has failed, every call in the context fails too.
  CUresult failure = CUDA_SUCCESS;

  int getMaxSharedBytes() const;
  CUcontext getContext() { return reinterpret_cast<CUcontext>(this); }
};

constexpr int defaultSharedBytes = 48 << 10;
constexpr Extent maxBlock = {1024, 1024, 64}, maxGrid = {INT32_MAX, 65535, 65535};

/// The objects of one kind. A handle is never used twice, so a stale one is noticed.
template <typename Handle, typename Object>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    auto handle = reinterpret_cast<Handle>(last += 16);
    objects[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<Object> &operator[](Handle handle) const {
    auto found = objects.find(handle);
    if (found == objects.end())
      refuse(CUDA_ERROR_INVALID_HANDLE, "there is no such {}, or it has been destroyed", kind);
    return found->second;
  }
  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = (*this)[handle];
    objects.erase(handle);
    return object;
  }

  std::map<Handle, std::shared_ptr<Object>> objects;

private:
  const char *kind;
  uintptr_t last = 0x1000;
};

/// One that is never destroyed, as other threads may go on while the process exits.
template <typename T, typename... Arguments>
T &makeLasting(Arguments... arguments) {
  return *new T(arguments...);
}

Machine &getMachine();
/// Those that the environment describes.
std::vector<Device> findDevices();
/// Empty until `cuInit`.
std::vector<Device> &getDevices();
int getDriverVersion();
/// That of the calling thread's context. Refuses if there is none, or if its work has failed.
Device &getCurrentDevice();
void checkIsUsable(const Device &device);

/// The integer in an environment variable.
int64_t readSetting(const char *name, int64_t otherwise);
void countEvent(const char *name, int64_t amount = 1);
/// Prints a message, and keeps it for `gpuSimTakeRefusals`.
void recordRefusal(const std::string &message);
void requireValue(bool condition, const char *message);

/// Runs an entry point under the driver's lock, and turns a `Refusal` into its result.
CUresult enter(const char *name, const std::function<void()> &body);
/// For those that work before `cuInit`.
CUresult enterEarly(const char *name, const std::function<void()> &body);

} // namespace gpusim

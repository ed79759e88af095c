/// The way into the driver, its errors, and the functions by which tests look inside.
#include "Driver/Driver.h"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <unistd.h>
#include <utility>

using namespace gpusim;

namespace {

struct Log {
  std::recursive_mutex mutex;
  std::string refusals;
  /// The last failure. Its description tells the whole cause.
  CUresult lastCode = CUDA_SUCCESS;
  std::string lastMessage;
  /// The process that called `cuInit`.
  pid_t owner = 0;
};

} // namespace

static Log &state = makeLasting<Log>();

Machine &gpusim::getMachine() {
  static Machine &machine = makeLasting<Machine>(readSetting("GPU_SIM_SEED", 0));
  return machine;
}

int64_t gpusim::readSetting(const char *name, int64_t otherwise) {
  const char *variable = std::getenv(name);
  std::string_view text = variable ? variable : "";
  auto [end, error] = std::from_chars(text.begin(), text.end(), otherwise);
  if (!text.empty() && (error != std::errc() || end != text.end() || otherwise < 0))
    refuse(CUDA_ERROR_INVALID_VALUE, "{} must be a whole number, but is '{}'", name, text);
  return otherwise;
}

void gpusim::countEvent(const char *name, int64_t amount) {
  getMachine().counters.events[name] += amount;
}

void gpusim::recordRefusal(const std::string &message) {
  state.lastMessage = message;
  state.refusals += message + "\n";
  std::fprintf(stderr, "gpu-sim: %s\n", message.c_str());
}

void gpusim::requireValue(bool condition, const char *message) {
  if (!condition)
    refuse(CUDA_ERROR_INVALID_VALUE, "{}", message);
}

CUresult gpusim::enterEarly(const char *name, const std::function<void()> &body) {
  std::lock_guard lock(state.mutex);
  try {
    ++getMachine().counters.calls[name];
    body();
    if (!state.owner && !getDevices().empty())
      state.owner = getpid();
    return CUDA_SUCCESS;
  } catch (const Refusal &refusal) {
    // One without a message is an answer that a correct caller may get, or has been reported.
    if (*refusal.what())
      recordRefusal(fmt::format("{}: {}", name, refusal.what()));
    else if (std::ranges::count(getDevices(), refusal.code, &Device::failure) == 0)
      state.lastMessage.clear();
    return state.lastCode = refusal.code;
  } catch (const std::bad_alloc &) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

CUresult gpusim::enter(const char *name, const std::function<void()> &body) {
  return enterEarly(name, [&] {
    if (state.owner != getpid())
      refuse(CUDA_ERROR_NOT_INITIALIZED, "this process has not called cuInit");
    body();
  });
}

CUresult cuInit(unsigned flags) {
  return enterEarly(__func__, [&] {
    requireValue(flags == 0, "the flags must be 0");
    if (state.owner && state.owner != getpid())
      refuse(CUDA_ERROR_NOT_INITIALIZED, "");
    if (getDevices().empty())
      getDevices() = findDevices();
    if (getDevices().empty())
      refuse(CUDA_ERROR_NO_DEVICE, "");
  });
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(suffix)                                                                               \
  {                                                                                                \
    CUDA_ERROR_##suffix, "CUDA_ERROR_" #suffix                                                     \
  }
  static const std::map<CUresult, const char *> names = {{CUDA_SUCCESS, "CUDA_SUCCESS"},
                                                         NAME(INVALID_VALUE),
                                                         NAME(OUT_OF_MEMORY),
                                                         NAME(NOT_INITIALIZED),
                                                         NAME(NO_DEVICE),
                                                         NAME(INVALID_DEVICE),
                                                         NAME(INVALID_CONTEXT),
                                                         NAME(INVALID_PTX),
                                                         NAME(UNSUPPORTED_PTX_VERSION),
                                                         NAME(INVALID_HANDLE),
                                                         NAME(ILLEGAL_STATE),
                                                         NAME(NOT_FOUND),
                                                         NAME(NOT_READY),
                                                         NAME(ILLEGAL_ADDRESS),
                                                         NAME(LAUNCH_OUT_OF_RESOURCES),
                                                         NAME(MISALIGNED_ADDRESS),
                                                         NAME(INVALID_PC),
                                                         NAME(LAUNCH_FAILED),
                                                         NAME(NOT_SUPPORTED),
                                                         NAME(STREAM_CAPTURE_UNSUPPORTED),
                                                         NAME(STREAM_CAPTURE_INVALIDATED),
                                                         NAME(STREAM_CAPTURE_MERGE),
                                                         NAME(STREAM_CAPTURE_UNMATCHED),
                                                         NAME(STREAM_CAPTURE_UNJOINED),
                                                         NAME(STREAM_CAPTURE_ISOLATION),
                                                         NAME(STREAM_CAPTURE_IMPLICIT),
                                                         NAME(CAPTURED_EVENT),
                                                         NAME(STREAM_CAPTURE_WRONG_THREAD)};
#undef NAME
  auto found = names.find(error);
  *name = found == names.end() ? nullptr : found->second;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **meaning) {
  thread_local std::string text;
  CUresult result = cuGetErrorName(error, meaning);
  if (result != CUDA_SUCCESS)
    return result;
  text = *meaning + std::strlen(error == CUDA_SUCCESS ? "CUDA_" : "CUDA_ERROR_");
  for (char &letter : text)
    letter = letter == '_' ? ' ' : std::tolower(letter);
  if (std::lock_guard lock(state.mutex); error == state.lastCode && !state.lastMessage.empty())
    text += ": " + state.lastMessage;
  *meaning = text.c_str();
  return result;
}

// The texts that these return last until the next call.
extern "C" {

const char *gpuSimReadCounters() {
  static std::string &json = makeLasting<std::string>();
  std::lock_guard lock(state.mutex);
  int64_t &liveBytes = getMachine().counters.events["live_bytes"] = 0;
  for (const Device &device : getDevices())
    liveBytes += getMachine().memory.getUsedBytes(device.index);
  json = getMachine().counters.toJson();
  return json.c_str();
}

void gpuSimResetCounters() {
  std::lock_guard lock(state.mutex);
  getMachine().counters = {};
}

/// Returns the messages since the last call, and makes failed contexts usable again.
const char *gpuSimTakeRefusals() {
  static std::string &taken = makeLasting<std::string>();
  std::lock_guard lock(state.mutex);
  for (Device &device : getDevices())
    device.failure = CUDA_SUCCESS;
  taken = std::exchange(state.refusals, {});
  return taken.c_str();
}

} // extern "C"

/// Each process that has used the driver adds a line.
[[gnu::destructor]] static void saveCounters() {
  const char *path = std::getenv("GPU_SIM_COUNTERS");
  if (!path || state.owner != getpid())
    return;
  if (std::FILE *file = std::fopen(path, "a")) {
    std::string line = gpuSimReadCounters() + std::string("\n");
    std::setvbuf(file, nullptr, _IONBF, 0);
    std::fputs(line.c_str(), file);
    std::fclose(file);
  }
}

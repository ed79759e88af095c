#include "Context.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::cuda;

Context::Context(int index) : index(index) {
  const Driver &driver = getDriver();
  int device = 0;
  driver.cuDeviceGet(&device, index);
  driver.cuDevicePrimaryCtxRetain(&handle, device);
  driver.cuCtxGetId(handle, &id);
  Scope scope(*this);
  driver.cuEventCreate(&lastWork, eventWithoutTiming);
}

Result Context::checkForReset(const Driver &driver) const noexcept {
  unsigned long long current = 0;
  Result result = driver.cuCtxGetId.unchecked(handle, &current);
  return result == Result::Success && current != id ? Result::ContextIsDestroyed : result;
}

Context::Scope::Scope(const Context &context) : driver(getDriver()) {
  if (Result result = context.checkForReset(driver); result == Result::ContextIsDestroyed)
    fail(ErrorKind::Usage,
         "cuda:{} has been reset, as by cudaDeviceReset, so this process can no longer use it for "
         "Rushlight",
         context.index);
  else if (result != Result::Success)
    failCall(driver.cuCtxGetId.name, result);
  driver.cuCtxPushCurrent(context.handle);
  // It fails only for a mode that does not exist.
  driver.cuThreadExchangeStreamCaptureMode.unchecked(&mode);
}

Context::Scope::~Scope() { leave(driver, mode); }

void Context::leave(const Driver &driver, CaptureMode mode) noexcept {
  driver.cuThreadExchangeStreamCaptureMode.unchecked(&mode);
  CUctx_st *popped = nullptr;
  driver.cuCtxPopCurrent.unchecked(&popped);
}

Context::Turn::Turn(Context &context, const Queue &queue)
    : Scope(context), context(context), queue(queue), lock(context.turnMutex) {
  if (!queue.isCaptured() && context.lastStreamId && context.lastStreamId != queue.id)
    driver.cuStreamWaitEvent(queue.stream, context.lastWork, 0);
}

Context::Turn::~Turn() {
  // This fails only after a fault that all later work reports too.
  if (!queue.isCaptured() &&
      driver.cuEventRecord.unchecked(context.lastWork, queue.stream) == Result::Success)
    context.lastStreamId = queue.id;
}

Queue Context::examine(CUstream_st *stream) const {
  Scope scope(*this);
  CaptureStatus status = CaptureStatus::None;
  scope.driver.cuStreamIsCapturing(stream, &status);
  // Asking a stream for its id would end its capture.
  if (status != CaptureStatus::None)
    return {stream};
  CUctx_st *owner = nullptr;
  scope.driver.cuStreamGetCtx(stream, &owner);
  if (owner != handle)
    fail(ErrorKind::Usage, "the stream is not one of cuda:{}, in its primary context", index);
  unsigned long long streamId = 0;
  scope.driver.cuStreamGetId(stream, &streamId);
  return {stream, streamId};
}

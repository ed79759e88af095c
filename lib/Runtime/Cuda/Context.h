#pragma once

#include "Driver.h"

#include <mutex>
#include <optional>

namespace rushlight::cuda {

/// A caller's stream, as it was at the start of a call.
struct Queue {
  CUstream_st *stream = nullptr;
  /// Unlike the handle, it never comes to stand for another stream. Missing during a capture.
  std::optional<unsigned long long> id;

  bool isCaptured() const { return !id; }
};

/// A GPU's primary context, which it retains for good, and the order of our work in it.
/// Thread-safe.
///
/// All our work on a GPU runs in the order in which it was given, whatever its stream. So memory
/// and state pass from one call to the next with no wait on the host. Captured work is outside that
/// order, and must have memory of its own.
class Context {
public:
  explicit Context(int index);

  const int index;

  /// Makes the context current on this thread while it lives, and lets the thread allocate while a
  /// stream is being captured. Then it restores both.
  class Scope {
  public:
    explicit Scope(const Context &context);
    ~Scope();
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

    const Driver &driver;

  private:
    CaptureMode mode = CaptureMode::Relaxed;
  };

  /// A scope in which one thread gives work to a stream, to run after all that was given before.
  class Turn : public Scope {
  public:
    Turn(Context &context, const Queue &queue);
    ~Turn();

  private:
    Context &context;
    Queue queue;
    std::lock_guard<std::mutex> lock;
  };

  /// Throws Error if the stream is of another context.
  Queue examine(CUstream_st *stream) const;

  /// Waits for all our work, and calls `action(driver)` in a scope. It does nothing where the
  /// context has gone, as in a forked child, after a reset or at the end of the process.
  template <typename Action>
  void cleanUp(Action action) const noexcept {
    const Driver *driver = findDriver();
    if (!driver || checkForReset(*driver) != Result::Success ||
        driver->cuCtxPushCurrent.unchecked(handle) != Result::Success)
      return;
    CaptureMode mode = CaptureMode::Relaxed;
    driver->cuThreadExchangeStreamCaptureMode.unchecked(&mode);
    driver->cuEventSynchronize.unchecked(lastWork);
    action(*driver);
    leave(*driver, mode);
  }

private:
  static void leave(const Driver &driver, CaptureMode mode) noexcept;
  /// A reset destroys all that we have made in the context, which then keeps its handle.
  Result checkForReset(const Driver &driver) const noexcept;

  CUctx_st *handle = nullptr;
  unsigned long long id = 0;
  std::mutex turnMutex;
  /// It is recorded at the end of each turn, as the stream may be gone by the next.
  CUevent_st *lastWork = nullptr;
  std::optional<unsigned long long> lastStreamId;
};

} // namespace rushlight::cuda

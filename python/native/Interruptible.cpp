#include "Interruptible.h"

#include <nanobind/nanobind.h>

#include <future>
#include <unistd.h>

namespace nb = nanobind;

/// Exiting destroys LLVM's globals, so it must wait for work that is still winding down.
static void waitAtExit(std::future<void> work) {
  // Never destroyed, because a forked child would wait for threads that it does not have.
  static auto &abandoned = *new std::vector<std::pair<pid_t, std::future<void>>>;
  abandoned.emplace_back(getpid(), std::move(work));
  std::atexit([] {
    for (const auto &[process, future] : abandoned)
      if (process == getpid())
        future.wait();
  });
}

void rushlight::python::runInterruptibly(
    const std::function<void(const std::atomic<bool> &)> &work) {
  auto isCancelled = std::make_shared<std::atomic<bool>>(false);
  std::future<void> future;
  try {
    future = std::async(std::launch::async, [work, isCancelled] { work(*isCancelled); });
  } catch (const std::system_error &) {
    // The system refuses a thread, so Ctrl-C has to wait.
    nb::gil_scoped_release released;
    return work(*isCancelled);
  }
  auto isDoneSoon = [&] {
    nb::gil_scoped_release released;
    return future.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready;
  };
  while (!isDoneSoon()) {
    if (PyErr_CheckSignals() == 0)
      continue;
    *isCancelled = true;
    waitAtExit(std::move(future));
    throw nb::python_error();
  }
  future.get();
}

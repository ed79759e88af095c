#include "DeferredSignals.h"

#include "rushlight/Support/Forks.h"

#include <atomic>
#include <csignal>
#include <unistd.h>

using namespace rushlight;

static std::atomic<int> pendingSignal;
/// A child that another thread forks inherits the handlers, but none of the holders.
static std::atomic<pid_t> holdingProcess;
static int holderCount;

static void defer(int signal) {
  if (holdingProcess == getpid()) {
    pendingSignal = signal;
  } else {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
}

static void replaceHandlers(void (*from)(int), void (*to)(int)) {
  // Without SA_RESTART, so that a wait for a pipe or a lock ends.
  struct sigaction replacement{};
  replacement.sa_handler = to;
  for (int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGXCPU, SIGXFSZ})
    if (struct sigaction now{}; sigaction(signal, nullptr, &now) == 0 && now.sa_handler == from)
      sigaction(signal, &replacement, nullptr);
}

DeferredSignals::DeferredSignals() {
  std::lock_guard lock(getBookkeepingMutex());
  if (holdingProcess.exchange(getpid()) != getpid())
    pendingSignal = holderCount = 0;
  if (holderCount++ == 0)
    replaceHandlers(SIG_DFL, defer);
}

DeferredSignals::~DeferredSignals() {
  std::lock_guard lock(getBookkeepingMutex());
  if (--holderCount > 0)
    return;
  replaceHandlers(defer, SIG_DFL);
  if (int signal = pendingSignal.exchange(0))
    kill(getpid(), signal);
}

bool DeferredSignals::isPending() { return pendingSignal != 0; }

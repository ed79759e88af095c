#include "LostPages.h"

#include "rushlight/Support/Forks.h"

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <sys/mman.h>

using namespace rushlight;

/// A signal handler can take no lock, so these form a list that only grows. Free entries are
/// reused.
struct rushlight::CoveredRange {
  /// Null while the entry is free.
  std::atomic<std::atomic<bool> *> hasLostPages;
  /// Zero while the range is not covered.
  std::atomic<uintptr_t> begin = 0;
  std::atomic<size_t> length = 0;
  CoveredRange *next = nullptr;
};

static std::atomic<CoveredRange *> ranges;
static struct sigaction displacedAction;
static std::atomic<bool> hasPassedOn;

static CoveredRange *takeEntry(std::atomic<bool> &hasLostPages) {
  for (CoveredRange *range = ranges; range; range = range->next)
    if (std::atomic<bool> *none = nullptr;
        !range->hasLostPages && range->hasLostPages.compare_exchange_strong(none, &hasLostPages))
      return range;
  auto *range = new CoveredRange{.hasLostPages = &hasLostPages, .next = ranges};
  while (!ranges.compare_exchange_weak(range->next, range))
    ;
  return range;
}

CoveredRange *rushlight::coverRange(std::span<std::byte> pages, std::atomic<bool> &hasLostPages) {
  catchLostPages();
  CoveredRange *range = takeEntry(hasLostPages);
  range->length = pages.size();
  range->begin = uintptr_t(pages.data());
  return range;
}

void rushlight::uncoverRange(CoveredRange *range) {
  range->begin = 0;
  range->hasLostPages = nullptr;
}

static bool replaceWithZeros(uintptr_t address) {
  for (CoveredRange *range = ranges; range; range = range->next) {
    uintptr_t begin = range->begin;
    size_t length = range->length;
    // The last test fails if another thread has given the entry to another range meanwhile.
    if (begin == 0 || address - begin >= length || range->begin != begin)
      continue;
    *range->hasLostPages = true;
    return mmap(reinterpret_cast<void *>(begin), length, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
  }
  return false;
}

static void handleBusError(int, siginfo_t *signal, void *) {
  int savedError = errno;
  bool isFault = signal->si_code > 0;
  if (!isFault || !replaceWithZeros(uintptr_t(signal->si_addr))) {
    // The other handler may hand the signal back, and then it must end the process.
    if (hasPassedOn.exchange(true))
      std::signal(SIGBUS, SIG_DFL);
    else
      sigaction(SIGBUS, &displacedAction, nullptr);
    if (!isFault) // A fault repeats by itself.
      raise(SIGBUS);
  }
  errno = savedError;
}

static bool isHandlerInstalled() {
  struct sigaction current{};
  return sigaction(SIGBUS, nullptr, &current) == 0 && current.sa_sigaction == handleBusError;
}

void rushlight::catchLostPages() {
  if (isHandlerInstalled())
    return;
  std::lock_guard lock(getBookkeepingMutex());
  if (isHandlerInstalled())
    return;
  struct sigaction action{};
  action.sa_sigaction = handleBusError;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  hasPassedOn = false;
  sigaction(SIGBUS, &action, &displacedAction);
}

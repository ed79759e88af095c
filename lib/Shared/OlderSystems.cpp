/// Debian 12's LLVM calls just two functions that manylinux_2_34 lacks. With these copies, the
/// release wheel also runs on systems as old as RHEL 9 and Ubuntu 22.04.

#include <cerrno>
#include <condition_variable>
#include <cstdlib>
#include <sys/random.h>

/// It came with glibc 2.36. LLVM names its temporary files by it.
uint32_t arc4random() noexcept {
  uint32_t number = 0;
  while (getrandom(&number, sizeof(number), 0) < 0 && errno == EINTR)
    continue;
  return number;
}

/// GCC 12 gave it a new version, which differs only in letting a thread be cancelled.
void std::condition_variable::wait(std::unique_lock<std::mutex> &lock) {
  pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}

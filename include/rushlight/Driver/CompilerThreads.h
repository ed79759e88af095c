#pragma once

#include "llvm/Support/ThreadPool.h"

#include <map>
#include <thread>

namespace rushlight {

/// Runs MLIR's parallel tasks on so many threads, the caller's among them. LLVM's own pool starts
/// one for each CPU, and aborts if the system refuses; here the caller then does the task.
class CompilerThreads final : public llvm::ThreadPoolInterface {
public:
  explicit CompilerThreads(int count) : count(count) {}

  void wait() override;
  void wait(llvm::ThreadPoolTaskGroup &group) override { join(&group); }
  unsigned getMaxConcurrency() const override { return count; }

private:
  using Task = llvm::unique_function<void()>;

  void asyncEnqueue(Task task, llvm::ThreadPoolTaskGroup *group) override;
  bool tryToStart(const std::shared_ptr<Task> &task, llvm::ThreadPoolTaskGroup *group);
  void join(std::optional<llvm::ThreadPoolTaskGroup *> group);

  int count;
  std::mutex mutex;
  std::multimap<llvm::ThreadPoolTaskGroup *, std::thread> threads;
};

} // namespace rushlight

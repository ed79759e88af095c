#include "rushlight/Driver/CompilerThreads.h"

#include "rushlight/Runtime/Cpu/Affinity.h"

using namespace rushlight;

void CompilerThreads::asyncEnqueue(Task task, llvm::ThreadPoolTaskGroup *group) {
  // Shared, as a thread that fails to start destroys what it was given.
  auto shared = std::make_shared<Task>(std::move(task));
  if (!tryToStart(shared, group))
    (*shared)();
}

bool CompilerThreads::tryToStart(const std::shared_ptr<Task> &task,
                                 llvm::ThreadPoolTaskGroup *group) try {
  std::lock_guard lock(mutex);
  if (threads.size() + 1 >= count)
    return false;
  unbind(threads.emplace(group, [task] { (*task)(); })->second);
  return true;
} catch (const std::system_error &) {
  return false;
}

void CompilerThreads::wait() { join(std::nullopt); }

void CompilerThreads::join(std::optional<llvm::ThreadPoolTaskGroup *> group) {
  while (true) {
    std::unique_lock lock(mutex);
    auto next = group ? threads.find(*group) : threads.begin();
    if (next == threads.end())
      return;
    std::thread thread = std::move(threads.extract(next).mapped());
    lock.unlock();
    thread.join();
  }
}

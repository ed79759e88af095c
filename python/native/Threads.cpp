#include "Threads.h"

#include "rushlight/Support/Error.h"

#include <nanobind/nanobind.h>

#include <algorithm>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

/// Missing until PyTorch is imported. Every call asks, so the lookups are kept.
static std::optional<int> countTorchThreads() {
  static PyObject *moduleName = PyUnicode_InternFromString("torch");
  static nb::handle ask;
  if (!ask) {
    PyObject *torch = PyDict_GetItem(PyImport_GetModuleDict(), moduleName);
    if (!torch || !nb::hasattr(torch, "get_num_threads"))
      return std::nullopt;
    ask = nb::getattr(torch, "get_num_threads").release();
  }
  return nb::cast<int>(ask());
}

Threads::Threads(std::optional<int> requested)
    : followsTorch(!requested && !isThreadCountSet()),
      countWithoutTorch(requested ? *requested : getDefaultThreadCount()) {
  if (countWithoutTorch < 1 || countWithoutTorch > ThreadPool::maxThreads)
    fail(ErrorKind::Usage, "threads must be from 1 to {}, not {}", ThreadPool::maxThreads,
         countWithoutTorch);
  if (followsTorch)
    allowance = getThreadAllowance();
}

int Threads::getCount() const {
  std::optional<int> count = followsTorch ? countTorchThreads() : std::nullopt;
  return count ? std::clamp(*count, 1, allowance) : countWithoutTorch;
}

std::shared_ptr<ThreadPool> Threads::getPool() {
  if (int count = getCount(); !pool || pool->getThreadCount() != count) {
    pool = ThreadPool::share(count);
    device = nullptr;
  }
  return pool;
}

std::shared_ptr<runtime::Device> Threads::getDevice() {
  if (std::shared_ptr<ThreadPool> current = getPool(); !device)
    device = runtime::makeCpuDevice(std::move(current));
  return device;
}

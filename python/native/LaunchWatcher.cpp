#include "LaunchWatcher.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

using namespace rushlight;
using namespace rushlight::python;
using Milliseconds = std::chrono::duration<double, std::milli>;

namespace {
struct RecordedCall {
  Caller caller;
  SymbolValues sizes;
  std::vector<LaunchWatcher::Event> events;
};

/// Collects the calls of its thread while it lives.
struct Recording {
  static inline thread_local Recording *current = nullptr;

  ~Recording() { current = outer; }

  Recording *outer = std::exchange(current, this);
  std::vector<RecordedCall> calls;
};
} // namespace

std::vector<std::string> python::listKernels(const Plan &plan, size_t function) {
  std::vector<std::string> names;
  for (const Launch &launch : plan.functions.at(function).routine.launches)
    names.push_back(plan.kernels[launch.kernel]);
  return names;
}

nb::tuple python::recordCalls(const nb::callable &work) {
  Recording recording;
  auto start = LaunchWatcher::Clock::now();
  nb::object result = work();
  Milliseconds time = LaunchWatcher::Clock::now() - start;

  nb::list calls;
  for (const auto &[caller, sizes, events] : recording.calls) {
    nb::dict namedSizes;
    for (auto [symbol, size] : sizes)
      namedSizes[nb::cast(toString(symbol))] = size;
    nb::list launches;
    for (const auto &[launch, duration, integers] : events)
      launches.append(
          nb::make_tuple(launch, Milliseconds(duration).count(), nb::tuple(nb::cast(integers))));
    calls.append(nb::make_tuple(caller.origin,
                                listKernels(caller.executable->session.getPlan(), caller.function),
                                namedSizes, launches));
  }
  return nb::make_tuple(time.count(), calls);
}

/// Inductor's code reads the same flag. Every call does, so this makes no object.
static bool isTorchProfiling() {
  static PyObject *moduleName = PyUnicode_InternFromString("torch.autograd.profiler");
  static PyObject *flagName = PyUnicode_InternFromString("_is_profiler_enabled");
  PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), moduleName);
  return module && PyModule_Check(module) &&
         PyDict_GetItem(PyModule_GetDict(module), flagName) == Py_True;
}

LaunchWatcher::LaunchWatcher(const Caller &caller)
    : caller(caller), isRecorded(Recording::current != nullptr) {
  // PyTorch's profiler sees the kernels of a GPU by itself, without a wait for each.
  if (isTorchProfiling() && !caller.runsOnGpu())
    rangeType = nb::module_::import_("torch._C._profiler").attr("_RecordFunctionFast");
}

LaunchWatcher::~LaunchWatcher() { closeRange(); }

void LaunchWatcher::closeRange() noexcept {
  if (!range.is_valid())
    return;
  try {
    std::exchange(range, {}).attr("__exit__")(nb::none(), nb::none(), nb::none());
  } catch (nb::python_error &error) {
    error.discard_as_unraisable("the end of a kernel in torch.profiler");
  }
}

void LaunchWatcher::beginLaunch(size_t launch) {
  if (rangeType.is_valid()) {
    const Plan &plan = caller.executable->session.getPlan();
    nb::gil_scoped_acquire held;
    nb::object opened =
        rangeType(plan.kernels[plan.functions[caller.function].routine.launches[launch].kernel]);
    opened.attr("__enter__")();
    range = std::move(opened);
  }
  start = Clock::now();
}

void LaunchWatcher::endLaunch(size_t launch, std::span<const int64_t> integers, int) {
  if (isRecorded)
    events.push_back({launch, Clock::now() - start, {integers.begin(), integers.end()}});
  if (range.is_valid()) {
    nb::gil_scoped_acquire held;
    closeRange();
  }
}

void LaunchWatcher::repeatLoop() {
  Clock::time_point now = Clock::now();
  if (now < nextLook)
    return;
  nextLook = now + std::chrono::milliseconds(100);
  if (nb::gil_scoped_acquire held; PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

void LaunchWatcher::finish(const std::vector<HostTensor> &inputs) {
  if (!isRecorded)
    return;
  SymbolValues sizes;
  bindSymbols(caller.executable->session.getPlan().functions[caller.function].signature, inputs,
              sizes);
  Recording::current->calls.push_back({caller, std::move(sizes), std::move(events)});
}

#include "Caller.h"

#include <chrono>

using namespace rushlight;
using namespace rushlight::python;

static const AxisOrder &getOrder(const std::vector<AxisOrder> &orders, size_t number) {
  static const AxisOrder rowMajor;
  return number < orders.size() ? orders[number] : rowMajor;
}

static HostTensor takeScalar(nb::handle object, DType dtype) {
  HostTensor scalar = HostTensor::allocate({dtype});
  // NumPy's scalars and arrays of rank 0 have this method, as do tensors.
  bool isWrapped = nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0));
  nb::object number = isWrapped ? object.attr("item")() : nb::borrow(object);
  bool fits = dtype == DType::Bool  ? nb::try_cast(number, *scalar.getElements<bool>(), false)
              : dtype == DType::I64 ? nb::try_cast(number, *scalar.getElements<int64_t>(), false)
                                    : (PyFloat_Check(number.ptr()) || PyLong_Check(number.ptr())) &&
                                          nb::try_cast(number, *scalar.getElements<double>());
  if (!fits)
    fail("must be {}, but is {}",
         dtype == DType::Bool  ? "a bool"
         : dtype == DType::I64 ? "an int of 64 bits"
                               : "a float",
         nb::repr(object).c_str());
  return scalar;
}

static nb::object toScalar(const HostTensor &scalar) {
  if (scalar.type.dtype == DType::Bool)
    return nb::bool_(*scalar.getElements<uint8_t>() != 0);
  if (scalar.type.dtype == DType::I64)
    return nb::int_(*scalar.getElements<int64_t>());
  if (scalar.type.dtype == DType::F64)
    return nb::float_(*scalar.getElements<double>());
  return toArray(scalar, Framework::NumPy).attr("item")();
}

namespace {
/// Lets Ctrl-C end a loop that never would.
class SignalWatcher final : public CallObserver {
  void repeatLoop() override {
    auto now = std::chrono::steady_clock::now();
    if (now < nextLook)
      return;
    nextLook = now + std::chrono::milliseconds(100);
    if (nb::gil_scoped_acquire held; PyErr_CheckSignals() != 0)
      throw nb::python_error();
  }

  std::chrono::steady_clock::time_point nextLook;
};
} // namespace

using Arrays = std::vector<std::optional<BorrowedArray>>;

/// Kernels assume that writing one input changes no other.
static void requireDisjoint(const Arrays &arrays, size_t written,
                            const std::vector<std::string> &names) {
  for (size_t other = 0; other < arrays.size(); ++other)
    if (other != written && arrays[other] && arrays[other]->mayOverlap(*arrays[written]))
      fail(
          "input {} ({}) is written by the program, but overlaps input {} ({}); pass a copy of one",
          written, names[written], other, names[other]);
}

nb::list Caller::call(const nb::args &arguments) const {
  const Signature &signature = executable->program.getPlan().functions[function].signature;
  const std::vector<InputSpec> &specs = signature.inputs;
  if (arguments.size() != specs.size())
    fail("'{}' takes {}, but got {}", signature.name, countOf(specs.size(), "input"),
         arguments.size());

  Arrays arrays(specs.size());
  std::vector<HostTensor> inputs(specs.size()), results;
  std::optional<Framework> framework;
  for (size_t number = 0; number < specs.size(); ++number) {
    nb::handle argument = arguments[number];
    const InputSpec &spec = specs[number];
    try {
      if (spec.kind == ValueKind::Tensor)
        arrays[number].emplace(argument, spec.isWritten, getOrder(inputOrders, number));
      else if (spec.kind == ValueKind::Scalar)
        inputs[number] = takeScalar(argument, spec.dtype);
      else if (!argument.is_none())
        fail("must be None");
    } catch (const Error &error) {
      fail("input {} ({}) of '{}' {}", number, names[number], signature.name, error.what());
    }
    if (arrays[number] && framework != Framework::Torch)
      framework = isTorchTensor(argument) ? Framework::Torch : Framework::NumPy;
  }
  for (size_t number = 0; number < specs.size(); ++number)
    if (specs[number].isWritten && arrays[number])
      requireDisjoint(arrays, number, names);

  {
    nb::gil_scoped_release released;
    for (size_t number = 0; number < specs.size(); ++number)
      if (arrays[number])
        inputs[number] = arrays[number]->lend();
    results = stepTogether(executable->ranks, [&] {
      if (executable->ranks)
        executable->ranks->requireSameCall(signature, inputs);
      SignalWatcher watcher;
      return executable->program.call(function, inputs, &watcher);
    });
    for (size_t number = 0; number < specs.size(); ++number)
      if (specs[number].isWritten && arrays[number])
        arrays[number]->takeBack(inputs[number]);
  }

  nb::list values;
  for (size_t number = 0; number < results.size(); ++number)
    if (signature.results[number] == ValueKind::Tensor)
      values.append(toArray(results[number], framework.value_or(defaultFramework),
                            getOrder(resultOrders, number)));
    else
      values.append(results[number].data ? toScalar(results[number]) : nb::none());
  return values;
}

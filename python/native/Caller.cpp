#include "Caller.h"

#include "GpuCall.h"
#include "LaunchWatcher.h"

#include <sys/mman.h>

using namespace rushlight;
using namespace rushlight::python;

const AxisOrder &python::getOrder(const std::vector<AxisOrder> &orders, size_t number) {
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
    fail(ErrorKind::Usage, "must be {}, but is {}",
         dtype == DType::Bool  ? "a bool"
         : dtype == DType::I64 ? "an int of 64 bits"
                               : "a float",
         nb::repr(object).c_str());
  return scalar;
}

nb::object python::toScalar(const HostTensor &scalar) {
  if (scalar.type.dtype == DType::Bool)
    return nb::bool_(*scalar.getElements<uint8_t>() != 0);
  if (scalar.type.dtype == DType::I64)
    return nb::int_(*scalar.getElements<int64_t>());
  if (scalar.type.dtype == DType::F64)
    return nb::float_(*scalar.getElements<double>());
  return toArray(scalar, Framework::NumPy).attr("item")();
}

using Arrays = std::vector<std::optional<BorrowedArray>>;

namespace {
class Observer final : public LaunchWatcher {
public:
  Observer(const Caller &caller, const Arrays &destinations)
      : LaunchWatcher(caller), destinations(destinations) {}

private:
  Buffer provideResult(size_t result, int64_t bytes) override {
    if (result >= destinations.size() || !destinations[result] ||
        !destinations[result]->isDense() || destinations[result]->type.getByteCount() != bytes)
      return nullptr;
    // Fresh memory is faulted in several times as fast on huge pages.
    auto first = (uintptr_t(destinations[result]->start) + hugePageBytes - 1) & -hugePageBytes;
    auto end = (uintptr_t(destinations[result]->start) + bytes) & -hugePageBytes;
    if (first < end)
      madvise(reinterpret_cast<void *>(first), end - first, MADV_HUGEPAGE);
    return destinations[result]->lend().data;
  }

  const Arrays &destinations;
};
} // namespace

/// The result is there already, unless it was made in other memory.
static void deliver(const HostTensor &result, const BorrowedArray &destination, size_t number) {
  if (result.type != destination.type)
    fail("result {} is {}, but PyTorch expects {}", number, result.type, destination.type);
  destination.takeBack(result);
}

void Caller::takeArguments(const nb::args &arguments, CallInputs &inputs,
                           const std::function<void(size_t)> &takeTensor) const {
  const std::vector<InputSpec> &specs = getSignature().inputs;
  for (size_t number = 0; number < specs.size(); ++number) {
    try {
      if (specs[number].kind == ValueKind::Tensor)
        takeTensor(number);
      else if (specs[number].kind == ValueKind::Scalar)
        inputs.give(number, takeScalar(arguments[number], specs[number].dtype));
      else if (!arguments[number].is_none())
        fail(ErrorKind::Usage, "must be None");
    } catch (const Error &error) {
      inputs.reject(number, error);
    }
  }
}

nb::list Caller::callInto(const nb::tuple &destinations, const nb::args &arguments) const {
  const Session &session = executable->session;
  const Signature &signature = getSignature();
  const std::vector<InputSpec> &specs = signature.inputs;
  if (arguments.size() != specs.size())
    fail(ErrorKind::Usage, "'{}' takes {}, but got {}", signature.name,
         countOf(specs.size(), "input"), arguments.size());
  if (runsOnGpu())
    if (std::optional<nb::list> values = callOnGpu(*this, destinations, arguments))
      return *values;

  Arrays arrays(specs.size());
  CallInputs inputs(signature, names);
  std::optional<Framework> framework;
  auto takeTensor = [&](size_t number) {
    nb::handle argument = arguments[number];
    inputs.borrow(number, arrays[number].emplace(argument, specs[number].isWritten,
                                                 getOrder(inputOrders, number)));
    if (framework != Framework::Torch)
      framework = isTorchTensor(argument) ? Framework::Torch : Framework::NumPy;
  };
  // A reference spares each call an allocation.
  takeArguments(arguments, inputs, std::ref(takeTensor));
  RUSHLIGHT_ASSERT(destinations.size() <= signature.results.size());
  Arrays outputs(destinations.size());
  for (size_t number = 0; number < outputs.size(); ++number)
    if (!destinations[number].is_none()) {
      outputs[number].emplace(destinations[number], true, getOrder(resultOrders, number));
      if (outputs[number]->repeatsElements())
        fail(ErrorKind::AliasedArguments, "some elements of result {} share memory", number);
    }

  std::vector<HostTensor> results;
  Observer observer(*this, outputs);
  {
    std::shared_ptr<runtime::Device> device =
        runsOnGpu() ? nullptr : executable->threads.getDevice();
    nb::gil_scoped_release released;
    // Inputs that are refused here end no other rank.
    const std::vector<HostTensor> &lent = inputs.lend();
    results = stepTogether(executable->ranks, [&] {
      if (executable->ranks)
        executable->ranks->requireSameCall(signature, lent);
      return session.call(function, inputs, &observer, device.get());
    });
    for (size_t number = 0; number < outputs.size(); ++number)
      if (outputs[number])
        deliver(results[number], *outputs[number], number);
  }
  observer.finish(inputs.lend());

  nb::list values;
  for (size_t number = 0; number < results.size(); ++number)
    if (number < outputs.size() && outputs[number])
      values.append(destinations[number]);
    else if (signature.results[number] == ValueKind::Tensor)
      values.append(toArray(results[number], framework.value_or(defaultFramework),
                            getOrder(resultOrders, number)));
    else
      values.append(results[number].data ? toScalar(results[number]) : nb::none());
  return values;
}

#include "GpuCall.h"

#include "DeviceArray.h"
#include "LaunchWatcher.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

using namespace rushlight;
using namespace rushlight::python;
using namespace nb::literals;

namespace {
/// The functions of PyTorch that a call needs.
struct TorchCuda {
  static const TorchCuda &get() {
    static TorchCuda functions;
    if (!functions.module) {
      nb::object torch = nb::module_::import_("torch");
      auto keep = [](nb::object object) { return object.release(); };
      functions = {keep(torch), keep(torch.attr("empty_strided")), keep(torch.attr("device")),
                   keep(torch.attr("cuda")),
                   keep(nb::getattr(torch.attr("_C"), "_cuda_getCurrentRawStream", nb::none()))};
    }
    return functions;
  }

  /// Until PyTorch has started CUDA, which it may lack, that is the default one.
  intptr_t findStream(int gpu) const {
    return cuda.attr("_initialized").is(Py_True) ? nb::cast<intptr_t>(getStream(gpu)) : 0;
  }

  nb::handle module, allocate, makeDevice, cuda, getStream;
};

/// A tensor that the program reads or writes.
struct Operand {
  /// The caller's own.
  std::optional<BorrowedArray> given;
  /// Where PyTorch's tensor has gaps: a view of it with its axes in order, and a dense stand-in.
  nb::object view, dense;
  /// The memory of `dense`, or else an upload of the host's array.
  std::optional<StridedTensor> standIn;
  Buffer uploaded;

  const StridedTensor &getUsed() const { return standIn ? *standIn : *given; }
};

class GpuCall final : public LaunchWatcher {
public:
  GpuCall(const Caller &caller, bool usesTorch);

  void takeInputs(const nb::args &arguments);
  void takeDestinations(const nb::tuple &destinations);
  nb::list run();

private:
  Buffer provideResult(size_t result, int64_t bytes) override;
  void takeTensor(size_t number, nb::handle argument);
  void upload(Operand &operand) const;
  void densify(Operand &operand, nb::handle tensor, const AxisOrder &order, bool isRead) const;
  void requireNoAliases() const;
  void setDestination(size_t number, nb::handle tensor);
  void allocateResult(size_t number, const HostType &type);
  void allocateKnownResults();
  nb::object deliver(size_t number, const runtime::DeviceTensor &result);

  const Caller &caller;
  const Signature &signature;
  runtime::DeviceId device;
  bool usesTorch;
  /// As DLPack names it.
  intptr_t stream = legacyDefaultStream;
  std::shared_ptr<runtime::Device> runner;
  CallInputs inputs;
  std::vector<Operand> operands, outputs;
  std::vector<nb::object> resultTensors;
  /// Whether memory comes from a library that may reuse it at once, on a stream that we do not
  /// know.
  bool mustWait = false;
};
} // namespace

GpuCall::GpuCall(const Caller &caller, bool usesTorch)
    : LaunchWatcher(caller), caller(caller), signature(caller.getSignature()),
      device(*caller.executable->session.device), usesTorch(usesTorch),
      inputs(signature, caller.names), operands(signature.inputs.size()),
      outputs(signature.results.size()), resultTensors(signature.results.size()) {}

void GpuCall::upload(Operand &operand) const {
  const HostType &type = operand.given->type;
  operand.uploaded = runner->upload(operand.given->lend());
  std::vector<int64_t> strides = arrangeAxes(type.sizes, {}).second;
  for (int64_t &stride : strides)
    stride *= getByteSize(type.dtype);
  operand.standIn = StridedTensor{type, operand.uploaded.get(), std::move(strides)};
}

/// PyTorch makes the copy, on the same stream.
void GpuCall::densify(Operand &operand, nb::handle tensor, const AxisOrder &order,
                      bool isRead) const {
  nb::object data = tensor.attr("data");
  operand.view = order.empty() ? data : data.attr("permute")(order);
  operand.dense = isRead ? operand.view.attr("contiguous")()
                         : operand.view.attr("new_empty")(operand.given->type.sizes);
  operand.standIn = BorrowedArray(operand.dense, /*isWritten=*/false, {}, stream);
}

void GpuCall::takeTensor(size_t number, nb::handle argument) {
  Operand &operand = operands[number];
  const AxisOrder &order = getOrder(caller.inputOrders, number);
  bool isWritten = signature.inputs[number].isWritten, isTorch = isTorchTensor(argument);
  const BorrowedArray &given = operand.given.emplace(argument, isWritten, order, stream);
  if (given.type.getElementCount() == 0) {
    // It has no memory, so its device does not matter.
  } else if (given.device == device) {
    mustWait |= !isTorch && !nb::isinstance<DeviceArray>(argument);
    if (isTorch && !given.isDense())
      densify(operand, argument, order, /*isRead=*/true);
  } else if (given.device.isCpu() && !isWritten && (!isTorch || given.type.sizes.empty())) {
    // A NumPy array names no device, and PyTorch too takes a tensor of rank 0 from the CPU.
    upload(operand);
  } else if (given.device.isCpu() && !isTorch) {
    fail(ErrorKind::Usage, "is written, so it must be on {} as other inputs are", device);
  } else {
    fail(ErrorKind::Usage, "is on {}, but the program is on {}", given.device, device);
  }
  inputs.borrow(number, operand.getUsed(), device);
}

/// The session sees only the stand-ins.
void GpuCall::requireNoAliases() const {
  if (std::ranges::none_of(operands, [](const Operand &each) { return each.dense.is_valid(); }))
    return;
  std::vector<TensorUse> uses;
  for (size_t number = 0; number < operands.size(); ++number) {
    const std::optional<BorrowedArray> &given = operands[number].given;
    bool isWritten = signature.inputs[number].isWritten;
    uses.push_back({given && given->device == device ? &*given : nullptr, isWritten});
    if (given && isWritten && given->repeatsElements())
      inputs.reject(number,
                    Error(ErrorKind::AliasedArguments,
                          "is written by the program, but some of its elements share memory"));
  }
  if (std::optional<Overlap> overlap = findWrittenOverlap(uses))
    inputs.reject(
        overlap->written,
        Error(ErrorKind::AliasedArguments,
              format("is written by the program, but overlaps input {}; pass a copy of one",
                     overlap->other)));
}

void GpuCall::takeInputs(const nb::args &arguments) {
  intptr_t raw = usesTorch ? TorchCuda::get().findStream(device.index) : 0;
  stream = raw ? raw : legacyDefaultStream;
  runner = cuda::openDevice(device.index, reinterpret_cast<void *>(raw));
  caller.takeArguments(arguments, inputs,
                       [&](size_t number) { takeTensor(number, arguments[number]); });
  requireNoAliases();
}

void GpuCall::setDestination(size_t number, nb::handle tensor) {
  Operand &output = outputs[number];
  const AxisOrder &order = getOrder(caller.resultOrders, number);
  const BorrowedArray &given = output.given.emplace(tensor, /*isWritten=*/true, order, stream);
  RUSHLIGHT_ASSERT(given.device == device);
  if (given.repeatsElements())
    fail(ErrorKind::AliasedArguments, "some elements of result {} share memory", number);
  if (given.type.getElementCount() > 0 && !given.isDense())
    densify(output, tensor, order, /*isRead=*/false);
  resultTensors[number] = nb::borrow(tensor);
}

/// PyTorch's allocator then knows the memory, and which streams use it.
void GpuCall::allocateResult(size_t number, const HostType &type) {
  const TorchCuda &torch = TorchCuda::get();
  auto [sizes, strides] = arrangeAxes(type.sizes, getOrder(caller.resultOrders, number));
  setDestination(number, torch.allocate(sizes, strides,
                                        "dtype"_a = torch.module.attr(getPythonName(type.dtype)),
                                        "device"_a = torch.makeDevice("cuda", device.index)));
}

/// Those whose sizes data decides are made elsewhere, and copied.
void GpuCall::allocateKnownResults() {
  std::optional<SymbolValues> symbols;
  auto isKnown = [&](SymInt size) {
    if (size.isConstant())
      return true;
    if (!symbols)
      bindSymbols(signature, inputs.lend(), symbols.emplace());
    return std::ranges::all_of(size.getSymbols(),
                               [&](SymInt symbol) { return symbols->contains(symbol); });
  };
  for (size_t number = 0; number < outputs.size(); ++number) {
    const InputSpec &spec = caller.resultSpecs[number];
    if (spec.kind != ValueKind::Tensor || outputs[number].given ||
        !std::ranges::all_of(spec.sizes, isKnown))
      continue;
    HostType type{spec.dtype};
    for (SymInt size : spec.sizes)
      type.sizes.push_back(size.isConstant() ? size.getConstantTerm() : evaluate(size, *symbols));
    // A size is negative only if a check of the inputs is going to fail.
    if (std::ranges::all_of(type.sizes, [](int64_t size) { return size >= 0; }))
      allocateResult(number, type);
  }
}

void GpuCall::takeDestinations(const nb::tuple &destinations) {
  RUSHLIGHT_ASSERT(destinations.size() <= outputs.size());
  for (size_t number = 0; number < destinations.size(); ++number)
    if (!destinations[number].is_none())
      setDestination(number, destinations[number]);
  if (usesTorch)
    allocateKnownResults();
}

Buffer GpuCall::provideResult(size_t result, int64_t bytes) {
  if (!outputs[result].given || bytes == 0 || outputs[result].given->type.getByteCount() != bytes)
    return nullptr;
  return {Buffer(), outputs[result].getUsed().start};
}

nb::object GpuCall::deliver(size_t number, const runtime::DeviceTensor &result) {
  if (signature.results[number] != ValueKind::Tensor)
    return result.data ? toScalar({result.type, result.data}) : nb::none();
  if (!usesTorch)
    return nb::cast(DeviceArray{result});
  const Operand &output = outputs[number];
  if (!output.given)
    allocateResult(number, result.type);
  if (result.type != output.given->type)
    fail("result {} is {}, but PyTorch expects {}", number, result.type, output.given->type);
  int64_t bytes = result.type.getByteCount();
  if (std::byte *target = output.getUsed().start; bytes > 0 && target != result.data.get()) {
    nb::gil_scoped_release released;
    runner->copyWithin(target, result.data.get(), bytes);
  }
  if (output.dense.is_valid())
    output.view.attr("copy_")(output.dense);
  return resultTensors[number];
}

nb::list GpuCall::run() {
  Executable &executable = *caller.executable;
  std::vector<runtime::DeviceTensor> results;
  {
    nb::gil_scoped_release released;
    const std::vector<HostTensor> &lent = inputs.lend();
    results = stepTogether(executable.ranks, [&] {
      if (executable.ranks)
        executable.ranks->requireSameCall(signature, lent);
      return executable.session.callOnDevice(caller.function, inputs, this, runner.get());
    });
    if (mustWait)
      runner->wait();
  }
  finish(inputs.lend());
  for (size_t number = 0; number < operands.size(); ++number)
    if (operands[number].dense.is_valid() && signature.inputs[number].isWritten)
      operands[number].view.attr("copy_")(operands[number].dense);
  nb::list values;
  for (size_t number = 0; number < results.size(); ++number)
    values.append(deliver(number, results[number]));
  return values;
}

std::optional<nb::list> python::callOnGpu(const Caller &caller, const nb::tuple &destinations,
                                          const nb::args &arguments) {
  const std::vector<InputSpec> &specs = caller.getSignature().inputs;
  bool hasTorch = false, hasOthers = false, hasGpuArrays = false;
  for (size_t number = 0; number < specs.size() && !hasTorch; ++number)
    if (specs[number].kind == ValueKind::Tensor) {
      hasTorch = isTorchTensor(arguments[number]);
      hasOthers |= !hasTorch;
      hasGpuArrays |= !hasTorch && isOnGpu(arguments[number]);
    }
  bool usesTorch = hasTorch || (!hasOthers && caller.defaultFramework == Framework::Torch);
  if (!usesTorch && !hasGpuArrays)
    return std::nullopt;
  GpuCall call(caller, usesTorch);
  call.takeInputs(arguments);
  call.takeDestinations(destinations);
  return call.run();
}

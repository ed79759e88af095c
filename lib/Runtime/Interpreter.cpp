#include "Interpreter.h"

#include "Registers.h"
#include "rushlight/Support/Diagnostic.h"
#include "rushlight/Support/Forks.h"

#include <algorithm>
#include <utility>

using namespace rushlight;
using namespace rushlight::runtime;

void Interpreter::load(Device &device, const WeightSource &weights) {
  const Routine &routine = environment.plan.load;
  context = {.device = &device, .routine = &routine, .weights = &weights};
  registers = routine.registers;
  device.requireMemory(
      "loading the program",
      measurePeakBytes(routine, registers, device.usesHostMemory ? nullptr : &environment.plan));
  loadedBytes.assign(routine.bufferCount, 0);
  stream = device.openStream();
  run();
  // It is not closed for reuse, as calls may need far less memory than loading did.
  stream = nullptr;
  buffers.clear();
  if (!device.usesHostMemory)
    device.releaseIdleMemory();
}

/// A line to follow an error, or nothing.
static std::string describeWrites(const Signature &signature, bool hasState) {
  std::vector<size_t> numbers;
  for (size_t number = 0; number < signature.inputs.size(); ++number)
    if (signature.inputs[number].isWritten)
      numbers.push_back(number);
  std::vector<std::string> parts;
  if (!numbers.empty())
    parts.push_back(format("input{} {}", numbers.size() > 1 ? "s" : "", join(numbers, ", ")));
  if (hasState)
    parts.emplace_back("the program's state");
  return parts.empty() ? "" : format("\nnote: {} may have been written", join(parts, " and "));
}

void Interpreter::call(Device &device, const Function &function, const SymbolValues &symbols,
                       std::span<const Buffer> inputs, CallObserver *observer,
                       CallerMemory callerMemory) {
  context = {&device,  &function.routine,   nullptr,  inputs,
             observer, &function.signature, &symbols, callerMemory};
  bindRegisters(function, symbols);
  numberResults(function);
  hasLaunched = hasReplacedState = false;
  timesLaunches = observer && observer->timesLaunches();
  stream = device.openStream();
  if (stream->isCaptured())
    requireCapturable();
  try {
    run();
    for (const auto &[input, copy, bytes] : writtenCopies)
      device.copyWithin(inputs[input].get(), copy.get(), bytes);
  } catch (Error &error) {
    if (hasLaunched) {
      reword(error, error.what() + describeWrites(function.signature, environment.plan.hasState));
      error.kind = ErrorKind::Fault;
    } else if (error.kind == ErrorKind::OutOfMemory) {
      // What the whole call needs says more than the one buffer that was refused.
      dropBuffers();
      stream = nullptr;
      bindRegisters(function, symbols);
      device.requireMemory("this call", measurePeakBytes(function.routine, registers));
    }
    throw;
  }
  closeStream();
}

void Interpreter::closeStream() {
  if (!stream->isCaptured())
    return context.device->closeStream(std::move(stream));
  std::lock_guard lock(getBookkeepingMutex());
  environment.capturedStreams.push_back(std::move(stream));
}

void Interpreter::dropBuffers() {
  buffers.clear();
  provided.clear();
  writtenCopies.clear();
}

/// Whether any function replaces a global that the routine uses, and so moves it.
static bool usesMovingState(const Routine &routine, const Plan &plan) {
  std::vector<bool> isReplaced(plan.globalCount);
  for (const Function &function : plan.functions)
    for (const Instruction &step : function.routine.code)
      if (step.opcode == Opcode::StoreGlobal)
        isReplaced[step.y] = true;
  return std::ranges::any_of(routine.code, [&](const Instruction &step) {
    return step.opcode == Opcode::LoadGlobal && isReplaced[step.y];
  });
}

/// A replay repeats only what the device does, and so nothing that needs the host.
void Interpreter::requireCapturable() const {
  auto refuseIf = [&](bool isRefused, std::string_view reason) {
    if (isRefused)
      fail(ErrorKind::Usage, "'{}' cannot run on a stream that is being captured, as {}",
           context.signature->name, reason);
  };
  auto uses = [&](Opcode opcode) {
    return std::ranges::count(context.routine->code, opcode, &Instruction::opcode) > 0;
  };
  auto hasGuards = [](const Launch &launch) { return !launch.faults.empty(); };
  refuseIf(context.callerMemory == CallerMemory::Host, "its tensors are in the host's memory");
  refuseIf(uses(Opcode::Read), "its sizes or its control flow depend on data");
  refuseIf(uses(Opcode::Exchange), "it sends messages to other ranks");
  refuseIf(uses(Opcode::StoreGlobal), "it replaces a tensor of its state");
  refuseIf(usesMovingState(*context.routine, environment.plan),
           "another function replaces a tensor of its state, and a replay would use the old one");
  refuseIf(std::ranges::any_of(context.routine->launches, hasGuards),
           "it checks its data, such as indices, and a replay could not report a fault");
  refuseIf(std::ranges::count(context.signature->results, ValueKind::Scalar) > 0,
           "it returns a scalar to the host");
  refuseIf(timesLaunches, "its kernels are being timed");
}

HostType Interpreter::getType(const Routine::Result &result) const {
  HostType type{result.dtype};
  type.sizes.reserve(result.sizes.size());
  for (Register size : result.sizes)
    type.sizes.push_back(registers[size]);
  return type;
}

void Interpreter::bindRegisters(const Function &function, const SymbolValues &symbols) {
  registers = function.routine.registers;
  std::ranges::transform(function.signature.getSymbols(), registers.begin(),
                         [&](SymInt symbol) { return evaluate(symbol, symbols); });
}

void Interpreter::numberResults(const Function &function) {
  resultNumbers.assign(function.routine.bufferCount, -1);
  provided.resize(function.signature.results.size());
  auto returned = function.routine.results.begin();
  for (size_t number = 0; number < function.signature.results.size(); ++number)
    if (function.signature.results[number] != ValueKind::None)
      resultNumbers[returned++->buffer] = int32_t(number);
}

/// Tells of the exception that is being handled.
static bool isOutOfMemory() try { throw; } catch (const Error &error) {
  return error.kind == ErrorKind::OutOfMemory;
} catch (...) {
  return false;
}

void Interpreter::run() {
  buffers.assign(context.routine->bufferCount, nullptr);
  try {
    interpret();
  } catch (...) {
    if (!hasReplacedState && (stream->isCaptured() || isOutOfMemory()) && stream->cancel())
      hasLaunched = false;
    else // Launches may still use the buffers. If one has a fault, that came first and is the
         // error.
      synchronize();
    throw;
  }
  if (context.callerMemory == CallerMemory::Device && guardedLaunches.empty())
    stream->submit();
  else
    synchronize();
}

void Interpreter::interpret() {
  const Routine &routine = *context.routine;
  std::vector<int64_t> &r = registers;
  std::vector<Buffer> &b = buffers;
  for (size_t next = 0; next < routine.code.size();) {
    auto [opcode, x, y, z] = routine.code[next++];
    // clang-format off
    switch (opcode) {
    case Opcode::Add: case Opcode::Multiply: case Opcode::FloorDivide: case Opcode::Min:
    case Opcode::Max: case Opcode::AtLeast:
    case Opcode::Equal:       r[x] = compute(opcode, r[y], r[z]); break;
    case Opcode::Read:        r[x] = read({y, z}); break;
    case Opcode::Check:       if (!r[x]) failCheck(routine.messages[y]); break;
    case Opcode::Allocate:    assign(b[x], allocate(x, r[y])); break;
    case Opcode::Arena:       assign(b[x], stream->allocateArena(r[y])); break;
    case Opcode::Input:       assign(b[x], takeInput(y)); break;
    case Opcode::Weight:      assign(b[x], loadWeight(y, z)); break;
    case Opcode::Literal:     assign(b[x], context.device->upload(environment.plan.literals[y])); break;
    case Opcode::LoadGlobal:  assign(b[x], environment.globals[y]); break;
    case Opcode::StoreGlobal: storeGlobal(y, x); break;
    case Opcode::Release:     assign(b[x], nullptr); break;
    case Opcode::Launch:      launch(x); break;
    case Opcode::Move:        assign(b[x], std::move(b[y])); break;
    case Opcode::Jump:        if (x < next) repeatLoop();
                              next = x; break;
    case Opcode::JumpUnless:  if (!r[y]) next = x; break;
    case Opcode::Exchange:    exchange(routine.exchanges[x]); break;
    }
    // clang-format on
  }
}

/// A launch may still use the buffer that is replaced, so only the stream may drop it.
void Interpreter::assign(Buffer &place, Buffer buffer) {
  if (Buffer replaced = std::exchange(place, std::move(buffer)))
    stream->release(std::move(replaced));
}

static bool suitsKernels(const Buffer &buffer, const Device &device) {
  return buffer && (uintptr_t(buffer.get()) & (device.inputAlignment - 1)) == 0;
}

Buffer Interpreter::allocate(BufferId buffer, int64_t bytes) {
  if (context.weights) {
    loadedBytes[buffer] = bytes;
    return context.device->allocate(bytes);
  }
  if (int32_t result = resultNumbers[buffer];
      context.observer && result >= 0 &&
      (context.device->usesHostMemory ||
       (context.callerMemory == CallerMemory::Device &&
        context.signature->results[result] == ValueKind::Tensor))) {
    provided[result] = context.observer->provideResult(result, bytes);
    if (suitsKernels(provided[result], *context.device))
      return provided[result];
  }
  return stream->allocate(bytes);
}

Buffer Interpreter::takeInput(size_t number) {
  const Buffer &input = context.inputs[number];
  const InputSpec &spec = context.signature->inputs[number];
  Device &device = *context.device;
  bool needsUpload = spec.kind == ValueKind::Scalar && !device.usesHostMemory;
  if (spec.kind == ValueKind::None || (!needsUpload && suitsKernels(input, device)))
    return input;
  int64_t bytes = getByteSize(spec.dtype);
  for (SymInt size : spec.sizes)
    bytes = multiplySizes(bytes, evaluate(size, *context.symbols));
  Buffer copy = stream->allocate(bytes);
  if (needsUpload)
    device.copyToDevice(copy.get(), input.get(), bytes);
  else if (bytes > 0)
    device.copyWithin(copy.get(), input.get(), bytes);
  if (spec.isWritten && bytes > 0)
    writtenCopies.push_back({number, copy, bytes});
  return copy;
}

Buffer Interpreter::loadWeight(size_t number, bool isKept) {
  // Lets go of the weights that are packed, so that loading holds only one unpacked at a time.
  synchronize();
  WeightSpec spec = environment.plan.weights[number];
  spec.isKept = isKept;
  return context.device->upload((*context.weights)(spec));
}

void Interpreter::storeGlobal(size_t number, BufferId buffer) {
  checkForFault();
  // The plan does not say which globals its calls write, so one with state shares none.
  if (context.weights && !environment.plan.hasState && loadedBytes[buffer] > 0) {
    synchronize();
    assign(buffers[buffer], context.device->shareConstant(buffers[buffer], loadedBytes[buffer]));
  }
  assign(environment.globals[number], buffers[buffer]);
  hasReplacedState = true;
}

/// It adds integers, because a kernel's pointer may lie outside the buffer that it indexes into.
std::byte *Interpreter::locate(Launch::Pointer pointer) const {
  return reinterpret_cast<std::byte *>(intptr_t(buffers[pointer.buffer].get()) +
                                       registers[pointer.byteOffset]);
}

int64_t Interpreter::read(Launch::Pointer pointer) {
  synchronize();
  int64_t value = 0;
  context.device->copyToHost(reinterpret_cast<std::byte *>(&value), locate(pointer), sizeof(value));
  return value;
}

void Interpreter::launch(size_t number) {
  const Launch &launch = context.routine->launches[number];
  int64_t itemCount = registers[launch.itemCount];
  if (itemCount <= 0)
    return;
  auto getValue = [&](Register number) { return registers[number]; };
  auto getAddress = [&](Launch::Pointer pointer) { return intptr_t(locate(pointer)); };
  size_t argumentCount = launch.pointers.size() + launch.integers.size();
  launchValues.resize(std::max(launchValues.size(), argumentCount + launch.configuration.size()));
  std::span arguments(launchValues.data(), argumentCount);
  std::span configuration(launchValues.data() + argumentCount, launch.configuration.size());
  std::span integers = arguments.last(launch.integers.size());
  std::ranges::transform(launch.pointers, arguments.begin(), getAddress);
  std::ranges::transform(launch.integers, integers.begin(), getValue);
  std::ranges::transform(launch.configuration, configuration.begin(), getValue);

  int64_t tag = -1;
  if (!launch.faults.empty()) {
    tag = guardedLaunches.size();
    guardedLaunches.push_back({&launch, savedValues.size()});
    for (const Message &message : launch.faults)
      for (Register value : message.values)
        savedValues.push_back(registers[value]);
  }

  if (timesLaunches)
    context.observer->beginLaunch(number);
  int threads = stream->launch({environment.code.kernels[launch.kernel], arguments,
                                launch.pointers.size(), itemCount, configuration, tag});
  hasLaunched = true;
  if (timesLaunches) {
    synchronize();
    context.observer->endLaunch(number, integers, threads);
  }
}

/// Passes the parcels through the host's memory, as the messenger can reach no other.
static void exchangeCopies(Messenger &messenger, Device &device, std::span<const Parcel> parcels) {
  std::vector<Buffer> memory;
  std::vector<Parcel> copies;
  for (const auto &[peer, isSent, data, bytes] : parcels) {
    std::byte *copy = memory.emplace_back(allocateBuffer(bytes)).get();
    if (isSent)
      device.copyToHost(copy, data, bytes);
    copies.push_back({peer, isSent, copy, bytes});
  }
  messenger.exchange(copies);
  for (size_t number = 0; number < parcels.size(); ++number)
    if (!parcels[number].isSent)
      device.copyToDevice(parcels[number].data, copies[number].data, parcels[number].bytes);
}

void Interpreter::exchange(const Exchange &exchange) {
  synchronize();
  parcels.clear();
  for (const auto &[peer, isSent, pointer, bytes] : exchange.parts)
    parcels.push_back({peer, isSent, locate(pointer), registers[bytes]});
  if (context.device->usesHostMemory)
    environment.messenger->exchange(parcels);
  else
    exchangeCopies(*environment.messenger, *context.device, parcels);
}

void Interpreter::repeatLoop() {
  // A fault may be all that ends the loop.
  checkForFault();
  if (context.observer)
    context.observer->repeatLoop();
}

void Interpreter::synchronize() {
  if (std::optional<Fault> fault = stream->synchronize())
    failGuard(*fault);
  guardedLaunches.clear();
  savedValues.clear();
}

void Interpreter::checkForFault() {
  if (!guardedLaunches.empty())
    synchronize();
}

void Interpreter::failCheck(const Message &message) const {
  std::vector<std::string> values;
  for (Register value : message.values)
    values.push_back(std::to_string(registers[value]));
  throw DiagnosticError(ErrorKind::Other, fillPlaceholders(message.pattern, values));
}

void Interpreter::failGuard(const Fault &fault) const {
  auto [launch, firstValue] = guardedLaunches.at(fault.tag);
  const Message &message = launch->faults.at(fault.guard);
  for (const Message &earlier : std::span(launch->faults).first(fault.guard))
    firstValue += earlier.values.size();
  std::vector<std::string> values;
  for (int64_t value : std::span(savedValues).subspan(firstValue, message.values.size()))
    values.push_back(std::to_string(value));
  values.push_back(std::to_string(fault.value));
  throw DiagnosticError(ErrorKind::Other, fillPlaceholders(message.pattern, values));
}

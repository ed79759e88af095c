#include "Interpreter.h"

#include "Registers.h"
#include "Sharing.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Support/Diagnostic.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace rushlight;

void Interpreter::load(const WeightSource &weights, ThreadPool &pool) {
  threads = &pool;
  registers = environment.plan.load.registers;
  requireMemory("loading the program", measurePeakBytes(environment.plan.load, registers));
  loadedBytes.assign(environment.plan.load.bufferCount, 0);
  run(environment.plan.load, {}, weights);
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

void Interpreter::runCall(const Function &function, const SymbolValues &symbols,
                          const std::vector<HostTensor> &inputs, CallObserver *observer) {
  auto setRegisters = [&] {
    registers = function.routine.registers;
    std::ranges::transform(function.signature.getSymbols(), registers.begin(),
                           [&](SymInt symbol) { return evaluate(symbol, symbols); });
  };
  auto failIfLaunched = [&](Error &error) {
    if (!hasLaunched)
      return;
    reword(error, error.what() + describeWrites(function.signature, environment.plan.hasState));
    error.kind = ErrorKind::Fault;
    throw;
  };
  setRegisters();
  numberResults(function);
  hasLaunched = false;
  try {
    run(function.routine, inputs, nullptr, observer);
  } catch (OutOfMemory &refused) {
    failIfLaunched(refused);
    buffers.clear();
    memory = {};
    releaseIdleMemory();
    setRegisters();
    throw OutOfMemory("this call",
                      std::max(measurePeakBytes(function.routine, registers), refused.bytes));
  } catch (Error &error) {
    failIfLaunched(error);
    throw;
  }
}

std::vector<HostTensor> Interpreter::call(const Function &function,
                                          const std::vector<HostTensor> &inputs,
                                          CallObserver *observer, ThreadPool &pool) {
  const Signature &signature = function.signature;
  SymbolValues symbols;
  bindSymbols(signature, inputs, symbols);
  for (size_t number = 0; number < inputs.size(); ++number)
    if (signature.inputs[number].kind != ValueKind::None && !inputs[number].data)
      fail("input {} of '{}' is missing", number, signature.name);
  threads = &pool;
  if (environment.guardSide == GuardSide::None) {
    memory = borrowWorkspaces();
    runCall(function, symbols, inputs, observer);
    giveBack(std::exchange(memory, {}));
  } else {
    std::vector<HostTensor> copies = inputs;
    for (HostTensor &copy : copies)
      copy.data = copy.data ? admit(copy) : nullptr;
    runCall(function, symbols, copies, observer);
    for (size_t number = 0; number < inputs.size(); ++number)
      if (const auto &[type, data] = copies[number]; signature.inputs[number].isWritten)
        std::memcpy(inputs[number].data.get(), data.get(), type.getByteCount());
  }

  std::vector<HostTensor> results(signature.results.size());
  auto returned = function.routine.results.begin();
  for (size_t number = 0; number < results.size(); ++number) {
    if (signature.results[number] == ValueKind::None)
      continue;
    results[number] = {{returned->dtype}, buffers[returned->buffer]};
    for (Register size : returned++->sizes)
      results[number].type.sizes.push_back(registers[size]);
  }
  buffers.clear();
  return results;
}

static WeightSpec describeUse(WeightSpec weight, bool isKept) {
  weight.isKept = isKept;
  return weight;
}

void Interpreter::run(const Routine &routine, const std::vector<HostTensor> &inputs,
                      const WeightSource &weights, CallObserver *observer) {
  buffers.assign(routine.bufferCount, nullptr);
  std::vector<int64_t> &r = registers;
  for (size_t next = 0; next < routine.code.size();) {
    auto [opcode, x, y, z] = routine.code[next++];
    // clang-format off
    switch (opcode) {
    case Opcode::Add: case Opcode::Multiply: case Opcode::FloorDivide: case Opcode::Min:
    case Opcode::Max: case Opcode::AtLeast:
    case Opcode::Equal:       r[x] = compute(opcode, r[y], r[z]); break;
    case Opcode::Read:        std::memcpy(&r[x], buffers[y].get() + r[z], sizeof(int64_t)); break;
    case Opcode::Check:       if (!r[x]) raise(routine.messages[y]); break;
    case Opcode::Allocate:    buffers[x] = weights ? allocateInLoad(x, r[y]) : allocateInCall(x, r[y], observer); break;
    case Opcode::Arena:       memory.arena.reserve(r[y]); buffers[x] = memory.arena.buffer; break;
    case Opcode::Input:       buffers[x] = inputs[y].data; break;
    case Opcode::Weight:      buffers[x] = admit(weights(describeUse(environment.plan.weights[y], z))); break;
    case Opcode::Literal:     buffers[x] = admit(environment.plan.literals[y]); break;
    case Opcode::LoadGlobal:  buffers[x] = environment.globals[y]; break;
    case Opcode::StoreGlobal: environment.globals[y] = weights ? share(x) : buffers[x]; break;
    case Opcode::Release:     buffers[x] = nullptr; break;
    case Opcode::Launch:      observer ? launchObserved(routine, x, *observer)
                                       : launch(routine.launches[x]); break;
    case Opcode::Move:        buffers[x] = std::move(buffers[y]); break;
    case Opcode::Jump:        if (observer && x < next) observer->repeatLoop();
                              next = x; break;
    case Opcode::JumpUnless:  if (!r[y]) next = x; break;
    case Opcode::Exchange:    exchange(routine.exchanges[x]); break;
    }
    // clang-format on
  }
}

Buffer Interpreter::allocateInLoad(BufferId buffer, int64_t bytes) {
  loadedBytes[buffer] = bytes;
  return allocate(bytes, true);
}

Buffer Interpreter::share(BufferId buffer) {
  // The plan does not say which globals its calls write.
  if (!environment.plan.hasState && loadedBytes[buffer] > 0)
    buffers[buffer] = shareEqualBuffer(buffers[buffer], loadedBytes[buffer]);
  return buffers[buffer];
}

void Interpreter::numberResults(const Function &function) {
  resultNumbers.assign(function.routine.bufferCount, -1);
  auto returned = function.routine.results.begin();
  for (size_t number = 0; number < function.signature.results.size(); ++number)
    if (function.signature.results[number] != ValueKind::None)
      resultNumbers[returned++->buffer] = int32_t(number);
}

Buffer Interpreter::allocateInCall(BufferId buffer, int64_t bytes, CallObserver *observer) {
  if (observer && resultNumbers[buffer] >= 0 && environment.guardSide == GuardSide::None)
    if (Buffer provided = observer->provideResult(resultNumbers[buffer], bytes))
      return provided;
  return allocate(bytes, false);
}

Buffer Interpreter::allocate(int64_t bytes, bool isLoading) {
  if (environment.guardSide != GuardSide::None)
    return allocateGuarded(bytes, environment.guardSide);
  return isLoading ? allocateBuffer(bytes) : allocateRecycled(bytes);
}

Buffer Interpreter::admit(const HostTensor &tensor) const {
  if (environment.guardSide == GuardSide::None)
    return tensor.data;
  Buffer copy = allocateGuarded(tensor.type.getByteCount(), environment.guardSide);
  std::memcpy(copy.get(), tensor.data.get(), tensor.type.getByteCount());
  return copy;
}

/// As integers, because a kernel's pointer may lie outside the buffer that it indexes into.
std::byte *Interpreter::locate(Launch::Pointer pointer) const {
  return reinterpret_cast<std::byte *>(intptr_t(buffers[pointer.buffer].get()) +
                                       registers[pointer.byteOffset]);
}

void Interpreter::launch(const Launch &launch) {
  int64_t items = registers[launch.itemCount];
  if (items <= 0)
    return;
  arguments.clear();
  for (Launch::Pointer pointer : launch.pointers)
    arguments.push_back(intptr_t(locate(pointer)));
  for (Register integer : launch.integers)
    arguments.push_back(registers[integer]);

  dealer.start(items, registers[launch.cycles], registers[launch.setupCycles],
               threads->getThreadCount());
  Workspace &scratch = memory.scratch;
  int64_t scratchBytes = multiplySizes(registers[launch.scratchBytes], dealer.getParts());
  if (environment.guardSide == GuardSide::None)
    scratch.reserve(scratchBytes);
  else
    scratch = {allocateGuarded(scratchBytes, environment.guardSide), scratchBytes};
  // A thread's scratch memory stays where it is from kernel to kernel, and so stays in its cache.
  int64_t share = scratch.bytes / threads->getThreadCount() / bufferAlignment * bufferAlignment;
  int64_t scratchStride = std::max(share, registers[launch.scratchBytes]);
  notes.assign(dealer.getParts(), {});
  Kernel kernel = environment.kernels[launch.kernel];
  auto work = [&](int part) {
    dealer.deal(part, [&](int64_t begin, int64_t end) {
      kernel(arguments.data(), begin, end, scratch.buffer.get() + part * scratchStride,
             &notes[part]);
    });
  };
  hasLaunched = true;
  if (dealer.getParts() == 1)
    work(0);
  else
    threads->run(dealer.getParts(), std::ref(work));
  for (const KernelNotes &own : notes)
    if (own.fault >= 0)
      raise(launch.faults[own.fault], own.faultValue);
}

void Interpreter::launchObserved(const Routine &routine, size_t number, CallObserver &observer) {
  const Launch &observed = routine.launches[number];
  if (registers[observed.itemCount] <= 0)
    return;
  observer.beginLaunch();
  launch(observed);
  observer.endLaunch(
      number, std::span(arguments).subspan(observed.pointers.size(), observed.integers.size()),
      dealer.getParts());
}

void Interpreter::exchange(const Exchange &exchange) {
  parcels.clear();
  for (const auto &[peer, isSent, pointer, bytes] : exchange.parts)
    parcels.push_back({peer, isSent, locate(pointer), registers[bytes]});
  environment.messenger->exchange(parcels);
}

void Interpreter::raise(const Message &message, std::optional<int64_t> last) {
  std::vector<std::string> values;
  for (Register value : message.values)
    values.push_back(std::to_string(registers[value]));
  if (last)
    values.push_back(std::to_string(*last));
  throw DiagnosticError(ErrorKind::Other, fillPlaceholders(message.pattern, values));
}

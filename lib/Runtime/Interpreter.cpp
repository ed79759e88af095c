#include "Interpreter.h"

#include "rushlight/Runtime/ThreadPool.h"
#include "rushlight/Support/Error.h"

#include <algorithm>
#include <cstring>

using namespace rushlight;

/// A size that overflows must be refused, never allocated too small.
static int64_t multiply(int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(lhs, rhs, &product))
    return product;
  fail("the sizes of this call overflow: {} * {}", lhs, rhs);
}

void Interpreter::Workspace::reserve(int64_t needed) {
  if (needed <= bytes)
    return;
  // Whole huge pages, as a cache is only free of conflicts within physically contiguous memory.
  constexpr int64_t small = 128 << 10;
  int64_t rounded =
      needed <= small ? needed : (needed + hugePageBytes - 1) / hugePageBytes * hugePageBytes;
  *this = {};
  buffer = allocateBuffer(rounded);
  bytes = rounded;
}

void Interpreter::load(const WeightSource &weights) {
  registers = environment.plan.load.registers;
  run(environment.plan.load, {}, weights);
}

std::vector<HostTensor> Interpreter::call(const Function &function,
                                          const std::vector<HostTensor> &inputs,
                                          LaunchObserver *observer) {
  const Signature &signature = function.signature;
  SymbolValues values;
  bindSymbols(signature, inputs, values);
  for (size_t number = 0; number < inputs.size(); ++number)
    if (signature.inputs[number].kind != ValueKind::None && !inputs[number].data)
      fail("input {} of '{}' is missing", number, signature.name);
  registers = function.routine.registers;
  std::ranges::transform(signature.getSymbols(), registers.begin(),
                         [&](SymInt symbol) { return evaluate(symbol, values); });
  run(function.routine, inputs, nullptr, observer);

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

void Interpreter::run(const Routine &routine, const std::vector<HostTensor> &inputs,
                      const WeightSource &weights, LaunchObserver *observer) {
  buffers.assign(routine.bufferCount, nullptr);
  std::vector<int64_t> &r = registers;
  for (size_t next = 0; next < routine.code.size();) {
    auto [opcode, x, y, z] = routine.code[next++];
    // clang-format off
    switch (opcode) {
    case Opcode::Add:         r[x] = int64_t(uint64_t(r[y]) + uint64_t(r[z])); break;
    case Opcode::Multiply:    r[x] = multiply(r[y], r[z]); break;
    case Opcode::FloorDivide: r[x] = floorDivide(r[y], r[z]); break;
    case Opcode::Min:         r[x] = std::min(r[y], r[z]); break;
    case Opcode::Max:         r[x] = std::max(r[y], r[z]); break;
    case Opcode::AtLeast:     r[x] = r[y] >= r[z]; break;
    case Opcode::Equal:       r[x] = r[y] == r[z]; break;
    case Opcode::Read:        std::memcpy(&r[x], buffers[y].get() + r[z], sizeof(int64_t)); break;
    case Opcode::Check:       if (!r[x]) raise(routine.messages[y]); break;
    case Opcode::Allocate:    buffers[x] = weights ? allocateBuffer(r[y])
                                                   : environment.results.allocate(r[y]); break;
    case Opcode::Arena:       arena.reserve(r[y]); buffers[x] = arena.buffer; break;
    case Opcode::Input:       buffers[x] = inputs[y].data; break;
    case Opcode::Weight:      buffers[x] = weights(environment.plan.weights[y]).data; break;
    case Opcode::Literal:     buffers[x] = environment.plan.literals[y].data; break;
    case Opcode::LoadGlobal:  buffers[x] = environment.globals[y]; break;
    case Opcode::StoreGlobal: environment.globals[y] = buffers[x]; break;
    case Opcode::Release:     buffers[x] = nullptr; break;
    case Opcode::Launch:      observer ? launchObserved(routine, x, *observer)
                                       : launch(routine.launches[x]); break;
    case Opcode::Move:        buffers[x] = std::move(buffers[y]); break;
    case Opcode::Jump:        next = x; break;
    case Opcode::JumpUnless:  if (!r[y]) next = x; break;
    }
    // clang-format on
  }
}

void Interpreter::launch(const Launch &launch) {
  int64_t items = registers[launch.itemCount];
  if (items <= 0)
    return;
  arguments.clear();
  for (Launch::Pointer pointer : launch.pointers)
    arguments.push_back(intptr_t(buffers[pointer.buffer].get()) + registers[pointer.byteOffset]);
  for (Register integer : launch.integers)
    arguments.push_back(registers[integer]);

  dealer.start(items, registers[launch.cycles], registers[launch.setupCycles],
               environment.threads->getThreadCount());
  scratch.reserve(multiply(registers[launch.scratchBytes], dealer.getParts()));
  // A thread's scratch memory stays where it is from kernel to kernel, and so stays in its cache.
  int64_t share =
      scratch.bytes / environment.threads->getThreadCount() / bufferAlignment * bufferAlignment;
  int64_t scratchStride = std::max(share, registers[launch.scratchBytes]);
  faults.assign(dealer.getParts(), {});
  Kernel kernel = environment.kernels[launch.kernel];
  auto work = [&](int part) {
    dealer.deal(part, [&](int64_t begin, int64_t end) {
      kernel(arguments.data(), begin, end, scratch.buffer.get() + part * scratchStride,
             &faults[part]);
    });
  };
  if (dealer.getParts() == 1)
    work(0);
  else
    environment.threads->run(dealer.getParts(), std::ref(work));
  for (Fault fault : faults)
    if (fault.number >= 0)
      raise(launch.faults[fault.number], fault.value);
}

void Interpreter::launchObserved(const Routine &routine, size_t number, LaunchObserver &observer) {
  const Launch &observed = routine.launches[number];
  if (registers[observed.itemCount] <= 0)
    return;
  observer.beginLaunch();
  launch(observed);
  observer.endLaunch(
      number, std::span(arguments).subspan(observed.pointers.size(), observed.integers.size()),
      dealer.getParts());
}

void Interpreter::raise(const Message &message, std::optional<int64_t> last) {
  std::vector<std::string> values;
  for (Register value : message.values)
    values.push_back(toString(registers[value]));
  if (last)
    values.push_back(toString(*last));
  throw Error(fillPlaceholders(message.pattern, values));
}

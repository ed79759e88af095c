#include "Instructions/KernelBuilder.h"

#include <algorithm>
#include <utility>

using namespace gpusim;

std::vector<uint64_t> gpusim::layOutParameters(const Function &entry) {
  std::vector<uint64_t> offsets = {0};
  for (const Variable &parameter : entry.parameters) {
    offsets.back() = alignUp(offsets.back(), parameter.alignment);
    offsets.push_back(offsets.back() + parameter.bytes);
  }
  return offsets;
}

KernelBuilder::KernelBuilder(const Function &entry, const Addresses &globals)
    : entry(entry), globals(globals) {
  kernel.name = entry.name;
  kernel.frameBytes = sizeof(CacheLine);
  std::vector<uint64_t> offsets = layOutParameters(entry);
  for (size_t index = 0; index < entry.parameters.size(); ++index)
    addresses[&entry.parameters[index]] = offsets[index];
  parameterBytes = offsets.back();
}

/// The bytes that a lane has in a row, or 0 for a mask.
static int getSlotBytes(Type type) { return type == pred ? 0 : type.isWide() ? 8 : 4; }

Operand KernelBuilder::addRegister(Type type) {
  if (type != pred)
    return std::exchange(kernel.frameBytes, kernel.frameBytes + getSlotBytes(type) * warpSize);
  if (nextMask % sizeof(CacheLine) == 0)
    nextMask = std::exchange(kernel.frameBytes, kernel.frameBytes + sizeof(CacheLine));
  return std::exchange(nextMask, nextMask + sizeof(Mask));
}

Operand KernelBuilder::getConstant(uint64_t bits, Type type) {
  if (type == pred)
    return getConstant(bits ? allLanes : 0, b32);
  int bytes = getSlotBytes(type);
  auto [found, isNew] = constants.try_emplace({type.isWide() ? bits : uint32_t(bits), bytes});
  if (!isNew)
    return found->second;
  size_t first = kernel.constants.size();
  kernel.constants.resize(first + bytes * warpSize / sizeof(CacheLine));
  if (type.isWide())
    std::fill_n(reinterpret_cast<uint64_t *>(&kernel.constants[first]), warpSize, bits);
  else
    std::fill_n(reinterpret_cast<uint32_t *>(&kernel.constants[first]), warpSize, bits);
  return found->second = first * sizeof(CacheLine) + 1;
}

Operand KernelBuilder::getScratch(int index, Type type) {
  auto [found, isNew] = scratch.try_emplace({index, getSlotBytes(type)});
  if (isNew)
    found->second = addRegister(type);
  return found->second;
}

Operand KernelBuilder::getCarry() {
  if (!carry)
    carry = addRegister(b32);
  return *carry;
}

/// The function takes the position, a thread and an axis.
template <typename Function>
static SpecialRegister::Fill perThread(Function) {
  return [](Row<uint32_t> &row, const Position &position, int firstThread, int axis) {
    Row<uint32_t> values;
    for (int lane = 0; lane < warpSize; ++lane)
      values[lane] = Function()(position, firstThread + lane, axis);
    row = values;
  };
}

/// The function takes a lane's own bit.
template <typename Function>
static SpecialRegister::Fill perLane(Function) {
  return perThread([](auto &, int thread, int) { return Function()(1U << thread % warpSize); });
}

std::optional<Operand> KernelBuilder::findSpecialRegister(std::string_view name) {
  static const std::map<std::string_view, SpecialRegister::Fill> getters = {
      {"%tid.", perThread([](auto &at, int thread, int axis) { return at.threads[thread][axis]; })},
      {"%ntid.", perThread([](auto &at, int, int axis) { return at.blockSize[axis]; })},
      {"%ctaid.", perThread([](auto &at, int, int axis) { return at.block[axis]; })},
      {"%nctaid.", perThread([](auto &at, int, int axis) { return at.gridSize[axis]; })},
      {"%dynamic_smem_size", perThread([](auto &at, int, int) { return at.dynamicSharedBytes; })},
      {"%laneid", perLane([](Mask own) { return getFirstLane(own); })},
      {"%lanemask_eq", perLane([](Mask own) { return own; })},
      {"%lanemask_lt", perLane([](Mask own) { return own - 1; })},
      {"%lanemask_le", perLane([](Mask own) { return 2 * own - 1; })},
      {"%lanemask_ge", perLane([](Mask own) { return -own; })},
      {"%lanemask_gt", perLane([](Mask own) { return -2 * own; })}};
  if (name == "WARP_SZ")
    return getConstant(warpSize, b32);
  bool hasAxis = name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
  auto getter = getters.find(name.substr(0, name.size() - hasAxis));
  if (getter == getters.end())
    return std::nullopt;
  auto [found, isNew] = specialRegisters.try_emplace(name);
  if (isNew) {
    found->second = addRegister(b32);
    kernel.specialRegisters.push_back(
        {found->second, getter->second, hasAxis ? name.back() - 'x' : 0});
  }
  return found->second;
}

void KernelBuilder::layOutShared(std::span<const Variable *const> variables) {
  for (const Variable *variable : variables) {
    if (variable->isExtern || addresses.contains(variable))
      continue;
    uint64_t offset = alignUp(kernel.sharedBytes, variable->alignment);
    addresses[variable] = sharedStart + offset;
    kernel.sharedBytes = offset + variable->bytes;
  }
  for (const Variable *variable : variables)
    if (variable->isExtern)
      kernel.sharedBytes = alignUp(kernel.sharedBytes, variable->alignment);
  for (const Variable *variable : variables)
    addresses.try_emplace(variable, sharedStart + kernel.sharedBytes);
}

Space KernelBuilder::getSpace(const Variable &variable) const {
  bool isOfKernel = std::ranges::any_of(entry.parameters,
                                        [&](const Variable &each) { return &each == &variable; });
  return variable.space == Space::Parameter && !isOfKernel ? Space::Local : variable.space;
}

uint64_t KernelBuilder::getAddress(const Variable &variable) {
  if (auto global = globals.find(&variable); global != globals.end())
    return global->second;
  auto [found, isNew] =
      addresses.try_emplace(&variable, alignUp(kernel.localBytes, variable.alignment));
  if (isNew)
    kernel.localBytes = found->second + variable.bytes;
  return found->second;
}

Instruction &KernelBuilder::emit(Handler run, std::initializer_list<Operand> operands) {
  Instruction &instruction = kernel.code.emplace_back(pattern);
  instruction.run = run;
  std::ranges::copy(operands, instruction.operands.begin());
  return instruction;
}

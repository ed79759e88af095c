/// Makes handlers of lambdas that compute one lane's result from its sources.
#pragma once

#include "Instructions/Decoder.h"

#include <utility>

namespace gpusim {

namespace detail {

template <typename Function, typename Result, typename... Sources, size_t... Indices>
Handler makeLanewise(Result (Function::*)(Sources...) const, std::index_sequence<Indices...>) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    warp.fill(instruction.operands[0], lanes, [&](int lane) {
      return Function()(warp.read<Sources>(instruction.operands[Indices + 1], lane)...);
    });
  };
}

template <typename Function, typename Result, typename... Sources>
Handler makeLanewise(Result (Function::*method)(Sources...) const) {
  return makeLanewise(method, std::index_sequence_for<Sources...>());
}

template <typename Function, typename Result, typename... Sources, size_t... Indices>
Handler makeLaneByLane(Result (Function::*)(const Instruction &, Sources...) const,
                       std::index_sequence<Indices...>) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    forEachLane(lanes, [&](int lane) {
      warp.get<Row<Slot<Result>>>(instruction.operands[0])[lane] = toSlot(
          Function()(instruction, warp.read<Sources>(instruction.operands[Indices + 1], lane)...));
    });
  };
}

template <typename Function, typename Result, typename... Sources>
Handler makeLaneByLane(Result (Function::*method)(const Instruction &, Sources...) const) {
  return makeLaneByLane(method, std::index_sequence_for<Sources...>());
}

} // namespace detail

/// For what the host can do in vectors. It also sees the values of idle lanes.
template <typename Function>
Handler lanewise(Function) {
  return detail::makeLanewise(&Function::operator());
}

/// For the rest. Its first parameter is the instruction.
template <typename Function>
Handler laneByLane(Function) {
  return detail::makeLaneByLane(&Function::operator());
}

/// For a function of two predicates, of all lanes at once.
template <typename Function>
Handler maskwise(Function) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    const auto &operands = instruction.operands;
    warp.writeMask(operands[0], Function()(warp.getMask(operands[1]), warp.getMask(operands[2])),
                   lanes);
  };
}

/// These call `make` with a value of the C++ type that serves for the PTX type. This one is for
/// work in which higher bits do not affect lower ones.
template <typename Make>
auto withSlot(Type type, const Make &make) {
  return type.isWide() ? make(uint64_t(0)) : make(uint32_t(0));
}

template <typename Make>
auto withBits(Type type, const Make &make) {
  return type.bits == 16 ? make(uint16_t(0)) : withSlot(type, make);
}

template <typename Make>
auto withInteger(Type type, const Make &make) {
  if (type.kind != Type::Signed)
    return withBits(type, make);
  return type.bits == 16 ? make(int16_t(0)) : type.bits == 32 ? make(int32_t(0)) : make(int64_t(0));
}

template <typename Make>
auto withFloat(Type type, const Make &make) {
  return type.isWide() ? make(double(0)) : make(float(0));
}

} // namespace gpusim

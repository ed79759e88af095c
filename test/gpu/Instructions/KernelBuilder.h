#pragma once

#include "Machine/Kernel.h"

#include <span>

namespace gpusim {

/// Gives out a kernel's storage while it is decoded.
class KernelBuilder {
public:
  KernelBuilder(const Function &entry, const Addresses &globals);

  Operand addRegister(Type type);
  Operand getConstant(uint64_t bits, Type type);
  /// It carries a value between the instructions of one statement.
  Operand getScratch(int index, Type type);
  /// The flag of `add.cc`, as a row.
  Operand getCarry();
  std::optional<Operand> findSpecialRegister(std::string_view name);

  /// Takes all shared variables, as the dynamic ones lie after the others.
  void layOutShared(std::span<const Variable *const> variables);
  /// The parameters of calls are kept in local memory.
  Space getSpace(const Variable &variable) const;
  uint64_t getAddress(const Variable &variable);
  uint64_t getParameterBytes() const { return parameterBytes; }

  Instruction &emit(Handler run, std::initializer_list<Operand> operands = {});

  Kernel kernel;
  /// What `emit` starts from: the guard and place of the present statement.
  Instruction pattern;

private:
  const Function &entry;
  const Addresses &globals;
  Addresses addresses;
  uint64_t parameterBytes = 0;
  /// Where the next mask goes, in a line of the frame that is kept for them.
  Operand nextMask = 0;
  std::optional<Operand> carry;
  std::map<std::pair<uint64_t, int>, Operand> constants, scratch;
  std::map<std::string_view, Operand> specialRegisters;
};

} // namespace gpusim

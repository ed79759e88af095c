/// Turns one statement into instructions.
#pragma once

#include "Instructions/KernelBuilder.h"
#include "Machine/Warp.h"

namespace gpusim {

struct Register {
  Operand operand;
  Type type;
};

/// A family of instructions takes the modifiers and types that it understands. If any are left over
/// then the statement is refused.
class Decoder {
public:
  Decoder(KernelBuilder &builder, std::span<const Register> registers, const Statement &statement);

  bool is(std::string_view other) const { return name == other; }
  bool take(std::string_view modifier);
  /// The index of the one that is there, or -1.
  int takeAny(std::initializer_list<std::string_view> choices);
  int takeOne(std::initializer_list<std::string_view> choices);
  Space takeSpace();
  std::optional<Rounding> takeRounding();
  Type takeType();
  bool hasFloatType() const { return !types.empty() && types.back().isFloat(); }
  void finish() const;

  /// Refuses the statement as unknown, unless the condition holds.
  void require(bool condition) const;
  void expectOperands(size_t count) const { require(statement.operands.size() == count); }
  size_t countOperands() const { return statement.operands.size(); }
  const Term &getTerm(size_t index) const;
  /// The parts of a group, or else the operand itself.
  std::span<const Term> getItems(size_t index) const;
  uint64_t getInteger(size_t index) const;
  /// The type that a register was declared with. It may be wider than that of a load or `cvt`.
  Type getStorage(const Term &term, Type type) const;

  Operand read(const Term &term, Type type);
  Operand write(const Term &term, Type type);
  Operand read(size_t index, Type type) { return read(getTerm(index), type); }
  Operand write(size_t index, Type type) { return write(getTerm(index), type); }
  Address getAddress(size_t index, Space space);

  Instruction &emit(Handler run, std::initializer_list<Operand> operands = {}) {
    return builder.emit(run, operands);
  }
  /// Emits an instruction whose operands are those of the statement, which have these types.
  Instruction &emitPlain(Handler run, std::initializer_list<Type> operandTypes);

  KernelBuilder &builder;
  const Statement &statement;
  const std::string_view name;

private:
  std::span<const Register> registers;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
};

/// Each returns false, and takes nothing, if the statement is not of its family.
bool decodeAccess(Decoder &decoder);
bool decodeBitwise(Decoder &decoder);
bool decodeCollective(Decoder &decoder);
bool decodeComparison(Decoder &decoder);
bool decodeConversion(Decoder &decoder);
bool decodeFloat(Decoder &decoder);
bool decodeInteger(Decoder &decoder);
bool decodeMatrix(Decoder &decoder);
bool decodeMove(Decoder &decoder);

Handler getMove(Type type);

/// If it is asked for, these flush subnormal numbers of that type to zero, or clamp to [0, 1].
Operand flushSource(Decoder &decoder, bool isAsked, Operand source, Type type, int scratch);
void flushResult(Decoder &decoder, bool isAsked, Operand result, Type type);
void saturateResult(Decoder &decoder, bool isAsked, Operand result, Type type);
/// For `.relu`.
void rectifyResult(Decoder &decoder, bool isAsked, Operand result, Type type);

} // namespace gpusim

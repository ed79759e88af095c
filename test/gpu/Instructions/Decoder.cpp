#include "Instructions/Decoder.h"

#include "Instructions/Lanewise.h"

#include <algorithm>

using namespace gpusim;

Decoder::Decoder(KernelBuilder &builder, std::span<const Register> registers,
                 const Statement &statement)
    : builder(builder), statement(statement), name(statement.getName()), registers(registers) {
  for (std::string_view rest = statement.opcode.substr(name.size()); !rest.empty();) {
    std::string_view part = rest.substr(1, rest.find('.', 1) - 1);
    rest.remove_prefix(part.size() + 1);
    if (std::optional<Type> type = findType(part))
      types.push_back(*type);
    else
      modifiers.push_back(part);
  }
  Instruction &pattern = builder.pattern;
  pattern = {.guard = builder.getConstant(1, pred), .line = statement.line, .text = statement.text};
  if (statement.guard) {
    pattern.guard = write(*statement.guard, pred);
    pattern.guardFlip = statement.guard->isNegated ? allLanes : 0;
  }
}

bool Decoder::take(std::string_view modifier) { return std::erase(modifiers, modifier); }

int Decoder::takeAny(std::initializer_list<std::string_view> choices) {
  for (size_t index = 0; index < choices.size(); ++index)
    if (take(choices.begin()[index]))
      return index;
  return -1;
}

int Decoder::takeOne(std::initializer_list<std::string_view> choices) {
  int index = takeAny(choices);
  require(index >= 0);
  return index;
}

Space Decoder::takeSpace() {
  for (std::string_view modifier : modifiers) {
    if (std::optional<Space> space = findSpace(modifier)) {
      take(modifier);
      return *space;
    }
  }
  return Space::Generic;
}

std::optional<Rounding> Decoder::takeRounding() {
  int index = takeAny({"rn", "rz", "rm", "rp"});
  return index < 0 ? std::nullopt : std::optional(Rounding(index));
}

Type Decoder::takeType() {
  require(!types.empty());
  Type type = types.front();
  types.erase(types.begin());
  return type;
}

void Decoder::finish() const { require(modifiers.empty() && types.empty()); }

void Decoder::require(bool condition) const {
  if (!condition)
    refuse(CUDA_ERROR_INVALID_PTX, "unknown instruction");
}

const Term &Decoder::getTerm(size_t index) const {
  require(index < statement.operands.size());
  return statement.operands[index];
}

std::span<const Term> Decoder::getItems(size_t index) const {
  const Term &term = getTerm(index);
  return term.kind == Term::Group ? std::span(term.items) : std::span(&term, 1);
}

uint64_t Decoder::getInteger(size_t index) const {
  require(getTerm(index).kind == Term::Integer);
  return getTerm(index).value;
}

Type Decoder::getStorage(const Term &term, Type type) const {
  bool isWider =
      term.kind == Term::Register && registers[term.index].type.getBytes() > type.getBytes();
  return isWider ? registers[term.index].type : type;
}

Operand Decoder::write(const Term &term, Type type) {
  constexpr int sink = -1;
  if (term.name == "_")
    return builder.getScratch(sink, type);
  if (term.kind != Term::Register || term.isAddress || term.value)
    refuse(CUDA_ERROR_INVALID_PTX, "unknown operand '{}'", term.name);
  if (registers[term.index].type.getBytes() != type.getBytes())
    refuse(CUDA_ERROR_INVALID_PTX, "the register '{}' has the wrong size", term.name);
  return registers[term.index].operand;
}

Operand Decoder::read(const Term &term, Type type) {
  require(!term.isAddress);
  if (term.kind == Term::Integer || term.kind == Term::Single || term.kind == Term::Double)
    return builder.getConstant(getBits(term, type), type);
  if (term.kind == Term::Symbol)
    return builder.getConstant(builder.getAddress(*term.variable) + term.value, type);
  if (term.kind == Term::Name && !type.isWide() && type != pred)
    if (std::optional<Operand> special = builder.findSpecialRegister(term.name))
      return *special;
  Operand operand = write(term, type);
  if (!term.isNegated)
    return operand;
  require(type == pred);
  constexpr int negation = -2;
  Operand negated = builder.getScratch(negation, pred);
  emit(maskwise([](Mask a, Mask) { return ~a; }), {negated, operand, operand});
  return negated;
}

Address Decoder::getAddress(size_t index, Space space) {
  const Term &term = getTerm(index);
  require(term.isAddress);
  if (term.kind == Term::Register)
    return {registers[term.index].operand, registers[term.index].type.isWide(), space, term.value};
  Address address = {builder.getConstant(0, b64), true, space, term.value};
  if (term.kind == Term::Symbol) {
    address.space = builder.getSpace(*term.variable);
    address.offset += builder.getAddress(*term.variable);
    require(space == Space::Generic || space == term.variable->space || space == address.space);
  } else if (term.kind != Term::Integer) {
    refuse(CUDA_ERROR_INVALID_PTX, "unknown operand '{}'", term.name);
  }
  return address;
}

Instruction &Decoder::emitPlain(Handler run, std::initializer_list<Type> operandTypes) {
  expectOperands(operandTypes.size());
  decltype(Instruction::operands) operands = {write(0, *operandTypes.begin())};
  for (size_t index = 1; index < operandTypes.size(); ++index)
    operands[index] = read(index, operandTypes.begin()[index]);
  Instruction &instruction = emit(run);
  instruction.operands = operands;
  instruction.type = *operandTypes.begin();
  return instruction;
}

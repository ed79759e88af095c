/// The listing of a plan.
#include "rushlight/Runtime/Plan.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;

namespace {
class RoutinePrinter {
public:
  RoutinePrinter(const Plan &plan, const Routine &routine, const Shape &symbols)
      : plan(plan), routine(routine) {
    // A register that nothing writes is shown as its constant.
    for (int64_t value : routine.registers)
      names.push_back(std::to_string(value));
    for (size_t number = 0; number < symbols.size(); ++number)
      names[number] = toString(symbols[number]);
    for (const Instruction &instruction : routine.code)
      if (instruction.opcode < Opcode::Check)
        names[instruction.x] = format("r{}", instruction.x);
  }

  std::string print() {
    std::string text;
    std::vector<bool> isTarget(routine.code.size() + 1);
    for (const Instruction &instruction : routine.code)
      if (instruction.opcode == Opcode::Jump || instruction.opcode == Opcode::JumpUnless)
        isTarget[instruction.x] = true;
    for (size_t position = 0; position <= routine.code.size(); ++position) {
      if (isTarget[position])
        text += format(" {}:\n", position);
      if (position < routine.code.size())
        text += format("  {}\n", print(routine.code[position]));
    }
    for (const Routine::Result &result : routine.results)
      text += format("  return b{} as {}{}\n", result.buffer, result.dtype, getNames(result.sizes));
    return text;
  }

private:
  std::vector<std::string> getNames(const std::vector<Register> &registers) {
    std::vector<std::string> list;
    for (Register number : registers)
      list.push_back(names[number]);
    return list;
  }

  std::string print(const Launch &launch) {
    std::vector<std::string> pointers;
    for (Launch::Pointer pointer : launch.pointers)
      pointers.push_back(format("b{}+{}", pointer.buffer, names[pointer.byteOffset]));
    return format("launch {} pointers {} integers {} items {}", plan.kernels[launch.kernel],
                  pointers, getNames(launch.integers), names[launch.itemCount]);
  }

  std::string print(const Exchange &exchange) {
    std::vector<std::string> parts;
    for (const auto &[peer, isSent, pointer, bytes] : exchange.parts)
      parts.push_back(format("{} bytes at b{}+{} {} {}", names[bytes], pointer.buffer,
                             names[pointer.byteOffset], isSent ? "to" : "from", peer));
    return format("exchange {}", parts);
  }

  std::string print(Instruction instruction) {
    auto [opcode, x, y, z] = instruction;
    auto binary = [&](const char *name) {
      return format("r{} = {} {}, {}", x, name, names[y], names[z]);
    };
    // clang-format off
    switch (opcode) {
    case Opcode::Add:         return binary("add");
    case Opcode::Multiply:    return binary("multiply");
    case Opcode::FloorDivide: return binary("floor_divide");
    case Opcode::Min:         return binary("min");
    case Opcode::Max:         return binary("max");
    case Opcode::AtLeast:     return binary("at_least");
    case Opcode::Equal:       return binary("equal");
    case Opcode::Read:        return format("r{} = read b{}+{}", x, y, names[z]);
    case Opcode::Check:       return format("check {} else {}", names[x], routine.messages[y].pattern);
    case Opcode::Allocate:    return format("b{} = allocate {}", x, names[y]);
    case Opcode::Arena:       return format("b{} = arena {}", x, names[y]);
    case Opcode::Input:       return format("b{} = input {}", x, y);
    case Opcode::Weight:      return format("b{} = weight {}", x, plan.weights[y].key);
    case Opcode::Exchange:    return print(routine.exchanges[x]);
    case Opcode::Literal:     return format("b{} = literal {}", x, y);
    case Opcode::LoadGlobal:  return format("b{} = global {}", x, y);
    case Opcode::StoreGlobal: return format("global {} = b{}", y, x);
    case Opcode::Release:     return format("release b{}", x);
    case Opcode::Launch:      return print(routine.launches[x]);
    case Opcode::Move:        return format("b{} = move b{}", x, y);
    case Opcode::Jump:        return format("jump {}", x);
    case Opcode::JumpUnless:  return format("jump {} unless {}", x, names[y]);
    }
    // clang-format on
    return {};
  }

  const Plan &plan;
  const Routine &routine;
  std::vector<std::string> names;
};
} // namespace

std::string rushlight::toString(const Plan &plan) {
  std::string text = "load:\n" + RoutinePrinter(plan, plan.load, {}).print();
  for (const auto &[signature, routine] : plan.functions)
    text += format("function {}:\n{}", signature.name,
                   RoutinePrinter(plan, routine, signature.getSymbols()).print());
  return text;
}

/// Decodes a kernel and the functions that it calls into one list of instructions.
///
/// Recursion is refused, so each function has its own registers in the one frame. Functions come
/// before their callers, so lanes that have returned wait for those that have not.
#include "Instructions/Decoder.h"
#include "Ptx/Flow.h"

#include <algorithm>
#include <utility>

using namespace gpusim;

static void copyLocal(Warp &warp, const Instruction &instruction, Mask lanes) {
  Region &local = warp.block->local;
  forEachLane(lanes, [&](int lane) {
    std::byte *own = local.data + (warp.firstThread + lane) * local.size;
    std::memcpy(own + instruction.target, own + instruction.address.offset, instruction.detail);
  });
}

static void trap(Warp &, const Instruction &, Mask lanes) {
  refuseLane(CUDA_ERROR_LAUNCH_FAILED, getFirstLane(lanes), "the kernel trapped");
}

static const Term &getCallee(const Statement &call) {
  auto found = std::ranges::find(call.operands, Term::Name, &Term::kind);
  if (found == call.operands.end())
    refuse(CUDA_ERROR_INVALID_PTX, "line {}: the call names no function", call.line);
  return *found;
}

namespace {

class Linker {
public:
  Linker(const Module &module, const Function &entry, const Addresses &globals)
      : module(module), entry(entry), builder(entry, globals), kernel(builder.kernel) {}

  Kernel link() {
    collect(entry);
    builder.layOutShared(sharedVariables);
    for (const Function *function : order)
      decodeFunction(*function, routines[function]);
    kernel.entry = routines[&entry].start;
    kernel.localBytes = alignUp(kernel.localBytes, 16);
    return std::move(kernel);
  }

private:
  struct Routine {
    Body body;
    uint32_t start = 0;
    /// It holds the label to return to.
    Operand returnLabel = 0;
  };
  /// An instruction's target, or a label, that is to be the start of a statement.
  struct Reference {
    bool isLabel;
    size_t index, statement;
  };

  void collect(const Function &function) {
    auto [found, isNew] = routines.try_emplace(&function);
    if (!isNew && std::ranges::count(order, &function) == 0)
      refuse(CUDA_ERROR_INVALID_PTX, "the function '{}' is recursive", function.name);
    if (!isNew)
      return;
    Body &body = found->second.body = parseBody(module, function);
    for (const Statement &statement : body.statements) {
      for (const Term &term : statement.operands)
        if (term.variable && term.variable->space == Space::Shared)
          sharedVariables.push_back(term.variable);
      if (statement.getName() == "call")
        collect(findCallee(statement));
    }
    order.push_back(&function);
  }

  const Function &findCallee(const Statement &call) const {
    auto found = module.functions.find(getCallee(call).name);
    if (found == module.functions.end() || found->second.isEntry)
      refuse(CUDA_ERROR_INVALID_PTX, "line {}: there is no function '{}'", call.line,
             getCallee(call).name);
    return found->second;
  }

  std::vector<Register> placeRegisters(const Body &body, const std::vector<BasicBlock> &blocks) {
    std::vector<size_t> owners = shareRegisters(body, blocks);
    std::vector<Register> registers(owners.size());
    for (size_t number = 0; number < owners.size(); ++number)
      if (owners[number] == number)
        registers[number].operand = builder.addRegister(body.registers[number]);
    for (size_t number = 0; number < owners.size(); ++number)
      if (owners[number] != unusedRegister)
        registers[number] = {registers[owners[number]].operand, body.registers[number]};
    return registers;
  }

  void decodeFunction(const Function &function, Routine &routine) {
    const Body &body = routine.body;
    std::vector<BasicBlock> blocks = orderBlocks(body);
    std::vector<Register> registers = placeRegisters(body, blocks);
    routine.start = kernel.code.size();
    routine.returnLabel = function.isEntry ? 0 : builder.addRegister(b32);
    std::vector<uint32_t> starts(body.statements.size());
    for (const BasicBlock &block : blocks) {
      starts[block.begin] = kernel.code.size();
      for (size_t index = block.begin; index < block.end; ++index)
        decodeStatement(function, registers, body.statements[index]);
      if (block.fallsThrough && (&block == &blocks.back() || (&block)[1].begin != block.end)) {
        builder.pattern.guard = builder.getConstant(1, pred);
        builder.pattern.guardFlip = 0;
        emitBranch(block.end);
      }
    }
    for (auto [isLabel, index, statement] : std::exchange(references, {}))
      (isLabel ? kernel.labels[index] : kernel.code[index].target) = starts[statement];
  }

  void decodeStatement(const Function &function, std::span<const Register> registers,
                       const Statement &statement) {
    try {
      Decoder decoder(builder, registers, statement);
      decoder.require(decodeMove(decoder) || decodeFloat(decoder) || decodeInteger(decoder) ||
                      decodeAccess(decoder) || decodeBitwise(decoder) ||
                      decodeComparison(decoder) || decodeConversion(decoder) ||
                      decodeCollective(decoder) || decodeMatrix(decoder) ||
                      decodeControl(decoder, function));
      decoder.finish();
    } catch (const Refusal &refusal) {
      refuse(refusal.code, "line {}: {}\n  {}", statement.line, refusal.what(), statement.text);
    }
  }

  bool decodeControl(Decoder &decoder, const Function &function) {
    const std::vector<size_t> &targets = decoder.statement.targets;
    decoder.take("uni");
    if (decoder.is("bra")) {
      decoder.expectOperands(1);
      emitBranch(targets[0]);
    } else if (decoder.is("brx") && decoder.take("idx")) {
      emitIndirect(decoder.read(0, b32), kernel.labels.size(), targets.size());
      for (size_t target : targets) {
        references.push_back({true, kernel.labels.size(), target});
        kernel.labels.emplace_back();
      }
    } else if (decoder.is("exit") || (decoder.is("ret") && function.isEntry)) {
      decoder.emit(nullptr).flow = Flow::Exit;
    } else if (decoder.is("ret")) {
      emitIndirect(routines[&function].returnLabel, 0, UINT32_MAX);
    } else if (decoder.is("call")) {
      decodeCall(decoder);
    } else if (decoder.is("trap")) {
      decoder.emit(trap);
    } else {
      return false;
    }
    return true;
  }

  void emitBranch(size_t statement) {
    references.push_back({false, kernel.code.size(), statement});
    builder.emit(nullptr).flow = Flow::Branch;
  }

  void emitIndirect(Operand index, uint32_t firstLabel, uint32_t count) {
    Instruction &instruction = builder.emit(nullptr, {index});
    instruction.flow = Flow::Indirect;
    instruction.target = firstLabel;
    instruction.detail = count;
  }

  void decodeCall(Decoder &decoder) {
    const Function &callee = findCallee(decoder.statement);
    const Routine &routine = routines[&callee];
    size_t position = &getCallee(decoder.statement) - decoder.statement.operands.data();
    decoder.require(position <= 1 && decoder.countOperands() <= position + 2);
    auto getList = [&](size_t index) {
      return index < decoder.countOperands() ? decoder.getItems(index) : std::span<const Term>();
    };
    copyParameters(decoder, getList(position + 1), callee.parameters, /*isReturn=*/false);
    decoder.emit(getMove(b32),
                 {routine.returnLabel, builder.getConstant(kernel.labels.size(), b32)});
    Instruction &jump = decoder.emit(nullptr);
    jump.flow = Flow::Branch;
    jump.target = routine.start;
    kernel.labels.push_back(kernel.code.size());
    copyParameters(decoder, getList(position - 1), callee.results, /*isReturn=*/true);
  }

  void copyParameters(Decoder &decoder, std::span<const Term> actual,
                      const std::vector<Variable> &formal, bool isReturn) {
    decoder.require(actual.size() == formal.size());
    for (size_t index = 0; index < actual.size(); ++index) {
      const Variable *variable = actual[index].variable;
      decoder.require(variable && builder.getSpace(*variable) == Space::Local &&
                      variable->bytes == formal[index].bytes);
      Instruction &copy = decoder.emit(copyLocal);
      copy.target = builder.getAddress(isReturn ? *variable : formal[index]);
      copy.address.offset = builder.getAddress(isReturn ? formal[index] : *variable);
      copy.detail = variable->bytes;
    }
  }

  const Module &module;
  const Function &entry;
  KernelBuilder builder;
  Kernel &kernel;
  std::map<const Function *, Routine> routines;
  std::vector<const Function *> order;
  std::vector<const Variable *> sharedVariables;
  std::vector<Reference> references;
};

} // namespace

Kernel gpusim::decodeKernel(const Module &module, const Function &entry, const Addresses &globals) {
  try {
    return Linker(module, entry, globals).link();
  } catch (const Refusal &refusal) {
    refuse(refusal.code, "kernel {}, {}", entry.name, refusal.what());
  }
}

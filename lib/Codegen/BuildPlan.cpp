/// Translates functions of launches into the runtime's bytecode.
#include "Emit/KernelEmitter.h"
#include "rushlight/Codegen/Passes.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Polynomial.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

static std::optional<SymInt> findSize(mlir::DictionaryAttr attributes, llvm::StringRef name) {
  auto size = attributes ? attributes.getAs<SizeAttr>(name) : SizeAttr();
  return size ? std::optional(size.getValue()) : std::nullopt;
}

static Usage getUsage(mlir::DictionaryAttr attributes) {
  return {findSize(attributes, indexBoundAttrName), findSize(attributes, fanInAttrName)};
}

static Signature getSignature(FuncOp function) {
  Signature signature{function.getName().str()};
  for (mlir::BlockArgument argument : function.getArguments()) {
    mlir::DictionaryAttr attributes = function.getArgAttrDict(argument.getArgNumber());
    auto has = [&](llvm::StringRef name) { return attributes && attributes.contains(name); };
    signature.inputs.push_back({.kind = has(noneAttrName)     ? ValueKind::None
                                        : has(scalarAttrName) ? ValueKind::Scalar
                                                              : ValueKind::Tensor,
                                .dtype = getTensorType(argument).getDType(),
                                .sizes = getTensorType(argument).getShape(),
                                .value = findSize(attributes, valueAttrName),
                                .isWritten = has(writtenAttrName),
                                .usage = getUsage(attributes)});
  }
  auto kinds = function->getAttrOfType<mlir::ArrayAttr>(resultKindsAttrName);
  if (!kinds)
    signature.results.resize(function.getNumResults(), ValueKind::Tensor);
  else
    for (llvm::StringRef kind : kinds.getAsValueRange<mlir::StringAttr>())
      signature.results.push_back(kind == "none"     ? ValueKind::None
                                  : kind == "scalar" ? ValueKind::Scalar
                                                     : ValueKind::Tensor);
  return signature;
}

namespace {
struct KernelEntry {
  int32_t number;
  mlir::DictionaryAttr workload;
};
using KernelEntries = llvm::StringMap<KernelEntry>;

/// Gives each expression a register, computing it once.
class Registers {
public:
  Registers(Routine &routine, const Shape &symbols) : routine(routine) {
    for (SymInt symbol : symbols)
      known[symbol] = create(0);
  }

  Register get(SymInt value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    return known[value] =
               value.isConstant() ? create(value.getConstantTerm()) : sym::fold(value, *this);
  }

  Register constant(int64_t value) { return get(value); }
  Register add(Register lhs, Register rhs) { return compute(Opcode::Add, lhs, rhs); }
  Register multiply(Register lhs, Register rhs) { return compute(Opcode::Multiply, lhs, rhs); }

  Register atom(const sym::Atom *atom) {
    SymInt value = sym::fromAtom(atom);
    if (auto found = known.find(value); found != known.end())
      return found->second;
    if (atom->kind == sym::Atom::Symbol)
      fail("the size '{}' does not follow from the sizes of the inputs", atom->name);
    std::array opcodes = {Opcode::FloorDivide, Opcode::Min, Opcode::Max, Opcode::AtLeast,
                          Opcode::Equal};
    Register lhs = get(atom->lhs), rhs = get(atom->rhs);
    return known[value] = compute(opcodes[atom->kind - sym::Atom::FloorDiv], lhs, rhs);
  }

private:
  Register create(int64_t initial) {
    routine.registers.push_back(initial);
    return routine.registers.size() - 1;
  }

  Register compute(Opcode opcode, Register lhs, Register rhs) {
    routine.code.push_back({opcode, create(0), lhs, rhs});
    return routine.code.back().x;
  }

  Routine &routine;
  std::unordered_map<SymInt, Register> known;
};

class RoutineBuilder {
public:
  RoutineBuilder(Plan &plan, const KernelEntries &kernels, Routine &routine, const Shape &symbols)
      : plan(plan), kernels(kernels), routine(routine), registers(routine, symbols) {}

  void build(FuncOp function) {
    // Checks and allocations come first, so that a call that fails them has changed nothing.
    for (CheckOp check : function.getOps<CheckOp>()) {
      Register condition = registers.get(check.getCondition());
      routine.messages.push_back(translate(placeMessage(check.getMessage(), check.getLoc())));
      emit(Opcode::Check, condition, routine.messages.size() - 1);
    }
    for (mlir::BlockArgument argument : function.getArguments())
      if (!argument.use_empty())
        define(argument, Opcode::Input, argument.getArgNumber());
    if (std::optional<SymInt> bytes = findSize(function->getAttrDictionary(), arenaAttrName)) {
      emit(Opcode::Arena, arena = routine.bufferCount++, registers.get(*bytes));
      for (LaunchOp launch : function.getOps<LaunchOp>())
        allocateResults(launch);
    }

    llvm::DenseMap<Value, Operation *> lastUsers = findLastUsers(function.front());
    for (Operation &op : function.front()) {
      translate(&op);
      if (arena < 0 && mlir::isa<LaunchOp, StoreGlobalOp>(op))
        for (Value operand : op.getOperands())
          if (lastUsers[getAllocation(operand)] == &op)
            emit(Opcode::Release, getPlace(operand).buffer);
    }
  }

private:
  struct Place {
    BufferId buffer;
    SymInt byteOffset;
  };

  void emit(Opcode opcode, int32_t x, int32_t y = 0) { routine.code.push_back({opcode, x, y}); }

  void define(Value value, Opcode opcode, int32_t source) {
    places[value] = {routine.bufferCount};
    emit(opcode, routine.bufferCount++, source);
  }

  Place getPlace(Value value) { return places.at(getAllocation(value)); }

  Message translate(MessageAttr message) {
    Message result{message.getPattern().str()};
    for (SymInt value : message.getValues().getValue())
      result.values.push_back(registers.get(value));
    return result;
  }

  void translate(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](LaunchOp launch) { translate(launch); })
        .Case([&](WeightOp weight) { translate(weight); })
        .Case([&](LiteralOp literal) {
          plan.literals.push_back(
              HostTensor::allocate({DType::U8, {literal.getData().getNumElements()}}));
          literal.copyBytes(plan.literals.back().data.get());
          define(literal, Opcode::Literal, plan.literals.size() - 1);
        })
        .Case([&](LoadGlobalOp load) { define(load, Opcode::LoadGlobal, load.getIndex()); })
        .Case([&](StoreGlobalOp store) {
          plan.globalCount = std::max<int32_t>(plan.globalCount, store.getIndex() + 1);
          plan.hasState |= store.getIsState();
          emit(Opcode::StoreGlobal, getPlace(store.getValue()).buffer, store.getIndex());
        })
        .Case([&](mlir::func::ReturnOp results) {
          for (Value value : results.getOperands()) {
            Routine::Result result{getPlace(value).buffer, getTensorType(value).getDType()};
            for (SymInt size : getTensorType(value).getSizes())
              result.sizes.push_back(registers.get(size));
            routine.results.push_back(result);
          }
        })
        .Default([](Operation *other) {
          RUSHLIGHT_ASSERT((mlir::isa<CheckOp, ReshapeOp, BitcastOp>(other)));
        });
  }

  void translate(WeightOp weight) {
    HostType type{weight.getType().getDType()};
    for (SymInt size : weight.getType().getSizes())
      type.sizes.push_back(*size.getConstant());
    plan.weights.push_back({weight.getScope().str(), weight.getKey().str(), type,
                            describe(weight.getLoc()), getUsage(weight->getAttrDictionary())});
    define(weight, Opcode::Weight, plan.weights.size() - 1);
  }

  void allocateResults(LaunchOp launch) {
    for (mlir::OpResult result : launch.getResults().drop_front(launch.getTarget() ? 1 : 0)) {
      SymInt offset = launch.getArena() ? (*launch.getArena())[result.getResultNumber()] : -1;
      if (offset == -1)
        define(result, Opcode::Allocate, registers.get(getTensorType(result).getByteCount()));
      else
        places[result] = {arena, offset};
    }
  }

  void translate(LaunchOp op) {
    if (arena < 0)
      allocateResults(op);
    const KernelEntry &kernel = kernels.at(op.getKernel());
    auto getWorkload = [&](llvm::StringRef name) {
      return registers.get(findSize(kernel.workload, name)->substitute([&](SymInt symbol) {
        return op.getIntegers()[*getIntegerNumber(symbol)];
      }));
    };
    Launch launch{.kernel = kernel.number,
                  .itemCount = getWorkload(itemsAttrName),
                  .cycles = getWorkload(cyclesAttrName),
                  .setupCycles = getWorkload(setupAttrName),
                  .scratchBytes = getWorkload(scratchAttrName)};
    llvm::SmallVector<Value> tensors(op.getInputs());
    llvm::append_range(tensors, op.getResults());
    for (auto [tensor, offset] : llvm::zip(op.getTensors(), op.getOffsets())) {
      Place place = getPlace(tensors[tensor]);
      launch.pointers.push_back({place.buffer, registers.get(place.byteOffset + offset)});
    }
    for (SymInt integer : op.getIntegers())
      launch.integers.push_back(registers.get(integer));
    for (MessageAttr fault : op.getFaults().getAsRange<MessageAttr>())
      launch.faults.push_back(translate(fault));
    routine.launches.push_back(std::move(launch));
    emit(Opcode::Launch, routine.launches.size() - 1);
  }

  Plan &plan;
  const KernelEntries &kernels;
  Routine &routine;
  Registers registers;
  llvm::DenseMap<Value, Place> places;
  /// The load function has none.
  BufferId arena = -1;
};
} // namespace

Plan codegen::buildPlan(mlir::ModuleOp module) {
  Plan plan;
  KernelEntries kernels;
  for (auto kernel : module.getOps<mlir::ModuleOp>()) {
    kernels[*kernel.getName()] = {int32_t(plan.kernels.size()), kernel->getAttrDictionary()};
    plan.kernels.push_back(kernel.getName()->str());
  }
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (function.getName() == loadFunctionName) {
      RoutineBuilder(plan, kernels, plan.load, {}).build(function);
      continue;
    }
    Function &entry = plan.functions.emplace_back(Function{getSignature(function)});
    RoutineBuilder(plan, kernels, entry.routine, entry.signature.getSymbols()).build(function);
  }
  return plan;
}

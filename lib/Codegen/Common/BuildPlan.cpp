/// Translates functions of launches into the runtime's bytecode.
#include "rushlight/Codegen/Backend.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Siblings.h"
#include "rushlight/Core/Weights.h"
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

static int32_t getNumber(mlir::DictionaryAttr attributes, llvm::StringRef name, int32_t usual) {
  auto number = attributes ? attributes.getAs<mlir::IntegerAttr>(name) : nullptr;
  return number ? number.getInt() : usual;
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
                                .usage = getUsage(attributes),
                                .holder = getNumber(attributes, holderAttrName, -1)});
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

static bool isReadByKernel(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return mlir::isa<ReshapeOp, BitcastOp>(user) ? isReadByKernel(user->getResult(0))
                                                 : mlir::isa<LaunchOp>(user);
  });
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
      define(symbol);
  }

  Register define(SymInt symbol) { return known[symbol] = create(0); }

  bool canCompute(SymInt value) const {
    return llvm::all_of(value.getSymbols(), [&](SymInt symbol) { return known.contains(symbol); });
  }

  /// All at once, as the values may depend on the symbols.
  void assign(llvm::ArrayRef<SymInt> symbols, llvm::ArrayRef<SymInt> values) {
    Register zero = get(0);
    std::vector<Register> sources;
    for (SymInt value : values)
      sources.push_back(llvm::is_contained(symbols, value) ? add(get(value), zero) : get(value));
    for (auto [symbol, source] : llvm::zip(symbols, sources))
      routine.code.push_back({Opcode::Add, get(symbol), source, zero});
  }

  /// What code that may not run has computed is forgotten after it.
  void inScope(llvm::function_ref<void()> emitCode) {
    std::unordered_map<SymInt, Register> before = known;
    emitCode();
    known = std::move(before);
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
    for (mlir::BlockArgument argument : function.getArguments())
      if (!argument.use_empty())
        define(argument, Opcode::Input, argument.getArgNumber());
    translateBlock(function);
    for (Value value : function.front().back().getOperands()) {
      Routine::Result result{getPlace(value).buffer, getTensorType(value).getDType()};
      for (SymInt size : getTensorType(value).getSizes())
        result.sizes.push_back(registers.get(size));
      routine.results.push_back(result);
    }
  }

private:
  struct Place {
    BufferId buffer;
    SymInt byteOffset;
  };

  void emit(Opcode opcode, int32_t x, int32_t y = 0) { routine.code.push_back({opcode, x, y}); }

  void define(Value value, Opcode opcode, int32_t source) {
    emit(opcode, addBuffer(value), source);
    if (opcode == Opcode::Input || opcode == Opcode::LoadGlobal)
      releasable.erase(value);
  }

  BufferId addBuffer(Value value) {
    places[value] = {routine.bufferCount};
    releasable.insert(value);
    return routine.bufferCount++;
  }

  Place getPlace(Value value) { return places.at(getAllocation(value)); }

  /// Translates all but the terminator.
  void translateBlock(FuncOp function) {
    // Checks and allocations come as early as they can, so that most calls that fail them have
    // changed nothing.
    auto checks = llvm::to_vector(function.getOps<CheckOp>());
    emitReadyChecks(checks);
    BufferId arena = placeInArena(function);
    for (Value result : function.front().back().getOperands())
      if (Value allocation = getAllocation(result);
          allocation.getDefiningOp<LaunchOp>() &&
          registers.canCompute(getTensorType(allocation).getByteCount()))
        allocate(allocation);

    llvm::DenseMap<Value, Operation *> lastUsers = findLastUsers(function.front());
    for (Operation &op : function.front().without_terminator()) {
      if (!joinsPreviousLaunch(&op))
        translate(&op);
      if (!getDefinedSymbols(&op).empty())
        emitReadyChecks(checks);
      llvm::SmallVector<Value> touched(op.getOperands());
      llvm::append_range(touched, op.getResults());
      for (Value value : touched)
        if (Value allocation = getAllocation(value);
            lastUsers.lookup(allocation) == &op && releasable.erase(allocation))
          emit(Opcode::Release, getPlace(allocation).buffer);
    }
    RUSHLIGHT_ASSERT(checks.empty());
    if (arena >= 0 && isBody(function))
      emit(Opcode::Release, arena);
  }

  /// Emits and removes those whose symbols are all defined.
  void emitReadyChecks(llvm::SmallVector<CheckOp> &checks) {
    llvm::erase_if(checks, [&](CheckOp check) {
      bool isReady = true;
      forEachExpression(check, [&](SymInt value) { isReady &= registers.canCompute(value); });
      if (!isReady)
        return false;
      Register condition = registers.get(check.getCondition());
      routine.messages.push_back(translate(placeMessage(check.getMessage(), check.getLoc())));
      emit(Opcode::Check, condition, routine.messages.size() - 1);
      return true;
    });
  }

  /// Returns the arena, or -1 if the function needs none. That of a body comes from the pool.
  BufferId placeInArena(FuncOp function) {
    std::optional<SymInt> bytes = findSize(function->getAttrDictionary(), arenaAttrName);
    if (!bytes || *bytes == 0)
      return -1;
    BufferId arena = routine.bufferCount++;
    emit(isBody(function) ? Opcode::Allocate : Opcode::Arena, arena, registers.get(*bytes));
    for (LaunchOp launch : function.getOps<LaunchOp>())
      for (auto [result, offset] : llvm::zip(launch.getResults(), *launch.getArena()))
        if (offset != -1)
          places[result] = {arena, offset};
    return arena;
  }

  void allocate(Value result) {
    if (!places.contains(result))
      define(result, Opcode::Allocate, registers.get(getTensorType(result).getByteCount()));
  }

  Message translate(MessageAttr message) {
    Message result{message.getPattern().str()};
    for (SymInt value : message.getValues().getValue())
      result.values.push_back(registers.get(value));
    return result;
  }

  void translate(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<LaunchOp, WeightOp, StoreGlobalOp, BranchOp, LoopOp, ExchangeOp>(
            [&](auto typed) { translate(typed); })
        .Case([&](ReadOp read) {
          Place place = getPlace(read.getInput());
          Register offset = registers.get(place.byteOffset);
          routine.code.push_back(
              {Opcode::Read, registers.define(read.getSymbol()), place.buffer, offset});
        })
        .Case([&](LiteralOp literal) {
          plan.literals.push_back(
              HostTensor::allocate({DType::U8, {literal.getData().getNumElements()}}));
          literal.copyBytes(plan.literals.back().data.get());
          define(literal, Opcode::Literal, plan.literals.size() - 1);
        })
        .Case([&](LoadGlobalOp load) { define(load, Opcode::LoadGlobal, load.getIndex()); })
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
    plan.weights.back().isSignless = weight->hasAttr(signlessAttrName);
    weightNumbers[weight] = plan.weights.size() - 1;
    if (isReadByKernel(weight))
      define(weight, Opcode::Weight, weightNumbers[weight]);
  }

  void translate(StoreGlobalOp store) {
    plan.globalCount = std::max<int32_t>(plan.globalCount, store.getIndex() + 1);
    plan.hasState |= store.getIsState();
    auto weight = weightNumbers.find(skipAliases(store.getValue()));
    if (weight == weightNumbers.end())
      return emit(Opcode::StoreGlobal, getPlace(store.getValue()).buffer, store.getIndex());
    routine.code.push_back({Opcode::Weight, routine.bufferCount, weight->second, /*isKept=*/true});
    emit(Opcode::StoreGlobal, routine.bufferCount++, store.getIndex());
  }

  /// Emits a jump whose target `land` will set.
  size_t leave(Opcode opcode, Register condition = 0) {
    emit(opcode, 0, condition);
    return routine.code.size() - 1;
  }
  void land(size_t jump) { routine.code[jump].x = routine.code.size(); }

  /// Runs a body on `inputs`, and leaves what it gives in the results and symbols of `op`.
  void translateBody(Operation *op, FuncOp body, mlir::ValueRange inputs) {
    for (auto [argument, input] : llvm::zip(body.getArguments(), inputs)) {
      Place place = getPlace(input);
      places[argument] = place;
      if (body.getArgAttr(argument.getArgNumber(), ownedAttrName))
        releasable.insert(argument);
    }
    registers.inScope([&] {
      translateBlock(body);
      // By way of spare buffers, as a loop's values may trade places.
      BufferId spare = routine.bufferCount;
      for (Value value : body.front().back().getOperands())
        emit(Opcode::Move, routine.bufferCount++, getPlace(value).buffer);
      for (Value result : op->getResults())
        emit(Opcode::Move, getPlace(result).buffer, spare++);
      registers.assign(getDefinedSymbols(op), getIntegers(body));
    });
  }

  void translate(BranchOp op) {
    for (Value result : op.getResults())
      addBuffer(result);
    for (SymInt symbol : op.getSymbols())
      registers.define(symbol);
    llvm::SmallVector<FuncOp, 2> bodies = getBodies(op);
    size_t toSecond = leave(Opcode::JumpUnless, registers.get(op.getCondition()));
    translateBody(op, bodies[0], op.getInputs());
    size_t toEnd = leave(Opcode::Jump);
    land(toSecond);
    translateBody(op, bodies[1], op.getInputs());
    land(toEnd);
  }

  void translate(LoopOp op) {
    llvm::SmallVector<Value> inputs(op.getInputs());
    for (auto [input, result] : llvm::zip(inputs, op.getResults())) {
      define(result, Opcode::Move, getPlace(input).buffer);
      input = result;
    }
    for (SymInt symbol : op.getSymbols())
      registers.define(symbol);
    registers.assign(op.getSymbols(), op.getInitial());
    size_t head = routine.code.size();
    size_t toEnd = leave(Opcode::JumpUnless, registers.get(op.getCondition()));
    translateBody(op, getBodies(op)[0], inputs);
    emit(Opcode::Jump, head);
    land(toEnd);
  }

  void translate(ExchangeOp op) {
    llvm::for_each(op.getResults(), [&](Value result) { allocate(result); });
    llvm::SmallVector<Value> tensors(op.getInputs());
    llvm::append_range(tensors, op.getResults());
    Exchange exchange;
    for (auto [tensor, peer, offset, length] :
         llvm::zip(op.getTensors(), op.getPeers(), op.getOffsets(), op.getLengths())) {
      Place place = getPlace(tensors[tensor]);
      exchange.parts.push_back({int32_t(peer),
                                tensor < op.getInputs().size(),
                                {place.buffer, registers.get(place.byteOffset + offset)},
                                registers.get(length)});
    }
    routine.exchanges.push_back(std::move(exchange));
    emit(Opcode::Exchange, routine.exchanges.size() - 1);
  }

  /// Translates its siblings too.
  void translate(LaunchOp first) {
    llvm::SmallVector<LaunchOp> siblings = getSiblings(first);
    for (LaunchOp op : siblings)
      for (Value result : op.getResults().drop_front(op.getTarget() ? 1 : 0))
        allocate(result);
    const KernelEntry &kernel = kernels.at(first.getKernel());
    auto computeForLaunch = [&](SymInt value) {
      return registers.get(value.substitute([&](SymInt symbol) {
        std::optional<size_t> number = getIntegerNumber(symbol);
        RUSHLIGHT_ASSERT(number || symbol == getSiblingCountSymbol());
        return number ? first.getIntegers()[*number] : SymInt(siblings.size());
      }));
    };
    Launch launch{.kernel = kernel.number,
                  .itemCount = computeForLaunch(*findSize(kernel.workload, itemsAttrName))};
    for (SymInt setting : kernel.workload.getAs<SizesAttr>(configurationAttrName).getValue())
      launch.configuration.push_back(computeForLaunch(setting));
    for (LaunchOp op : siblings)
      addArguments(op, launch);
    routine.launches.push_back(std::move(launch));
    emit(Opcode::Launch, routine.launches.size() - 1);
  }

  void addArguments(LaunchOp op, Launch &launch) {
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
  }

  Plan &plan;
  const KernelEntries &kernels;
  Routine &routine;
  Registers registers;
  llvm::DenseMap<Value, Place> places;
  llvm::DenseMap<Value, int32_t> weightNumbers;
  /// The values whose buffers are dropped after their last use.
  llvm::DenseSet<Value> releasable;
};
} // namespace

Plan codegen::buildPlan(mlir::ModuleOp module) {
  Plan plan{.deviceCount = getNumber(module->getAttrDictionary(), deviceCountAttrName, 0),
            .rankCount = getNumber(module->getAttrDictionary(), rankCountAttrName, 1)};
  KernelEntries kernels;
  for (auto kernel : module.getOps<mlir::ModuleOp>()) {
    kernels[*kernel.getName()] = {int32_t(plan.kernels.size()), kernel->getAttrDictionary()};
    plan.kernels.push_back(kernel.getName()->str());
  }
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (isBody(function))
      continue;
    if (function.getName() == loadFunctionName) {
      RoutineBuilder(plan, kernels, plan.load, {}).build(function);
      continue;
    }
    Function &entry = plan.functions.emplace_back(Function{getSignature(function)});
    RoutineBuilder(plan, kernels, entry.routine, entry.signature.getSymbols()).build(function);
  }
  return plan;
}

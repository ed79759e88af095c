/// Modules, their slots and methods, global slots, and calls.
#include "Entry/Arguments.h"
#include "Interpreter.h"
#include "rushlight/Support/Wording.h"

namespace rushlight::trace {

using namespace torch;

static Module &asModule(const Value &value) {
  if (Module *module = findObject<Module>(value))
    return *module;
  fail("expected a module, got {}", value);
}

static std::shared_ptr<Module> makeModule(mlir::Type type, std::string path) {
  auto module = std::make_shared<Module>();
  module->className = getClassName(type).str();
  module->path = std::move(path);
  return module;
}

Value getSelf(Interpreter &interpreter, mlir::Type type) {
  const SourceProgram &program = interpreter.moduleTrace.program;
  if (NnModuleOp instance = program.findInstance(getClassName(type)))
    return interpreter.getDeclared(instance);
  if (program.hasObjectGraph())
    fail("the program has no object of class '{}' to call this method on",
         getClassName(type).str());
  return makeModule(type, "");
}

static Value evaluateObject(Interpreter &interpreter, NnModuleOp op) {
  auto module = makeModule(op.getType(), interpreter.moduleTrace.program.getPath(op));
  module->definition = op;
  return module;
}

static Value createObject(Interpreter &interpreter, PrimCreateObjectOp op) {
  auto object = makeModule(op.getType(), "");
  object->temporarySlots.emplace();
  object->maker = &interpreter.graph.getBody();
  return object;
}

/// Without an object graph, a tensor in a slot is a weight that is keyed by its path.
static Value inferLostSlot(Interpreter &interpreter, const std::string &path, mlir::Value value) {
  if (!getClassName(value.getType()).empty())
    return makeModule(value.getType(), path);
  mlir::Type type = stripOptional(value.getType());
  if (!mlir::isa<torch::TensorType>(type))
    fail("the value of '{}' was in the object graph, which is not in the file", path);
  const auto &findWeightType = interpreter.moduleTrace.options.findWeightType;
  std::optional<HostType> weightType = getStaticType(type);
  if (!weightType && findWeightType)
    weightType = findWeightType(path);
  if (!weightType)
    weightType = findStaticCast(value);
  if (!weightType)
    fail("the program does not say what type the weight '{}' has; give {} with a file "
         "that holds it",
         path, spellOption("--parameters", "parameters="));
  return interpreter.state.getWeight("", path, *weightType);
}

/// `use` is a value of the slot's type.
static Value getInitialSlot(Interpreter &interpreter, Module &module, llvm::StringRef name,
                            mlir::Value use) {
  if (!module.definition)
    return inferLostSlot(interpreter, module.getPathTo(name), use);
  for (SlotOp slot : module.definition.getOps<SlotOp>())
    if (slot.getName() == name)
      return interpreter.getDeclared(slot.getValue());
  fail("'{}' has no attribute '{}'", module.className, name.str());
}

static Value getAttribute(Interpreter &interpreter, PrimGetAttrOp op) {
  Module &module = asModule(interpreter.get(op.getReceiver()));
  if (!module.temporarySlots)
    return interpreter.state.getSlot(module.getPathTo(op.getName()), [&] {
      return getInitialSlot(interpreter, module, op.getName(), op);
    });
  if (!module.temporarySlots->contains(op.getName()))
    fail("the attribute '{}' has not been set", op.getName().str());
  return module.temporarySlots->at(op.getName());
}

static void setAttribute(Interpreter &interpreter, PrimSetAttrOp op) {
  Module &module = asModule(interpreter.get(op.getReceiver()));
  Value value = interpreter.get(op.getValue());
  if (module.temporarySlots && !module.temporarySlots->contains(op.getName()) &&
      module.maker != &interpreter.graph.getBody())
    failAtLimit("the attribute '{}' must first be set outside the branch or loop",
                op.getName().str());
  if (module.temporarySlots)
    (*module.temporarySlots)[op.getName()] = value;
  else
    interpreter.state.setSlot(module.getPathTo(op.getName()), value, [&] {
      return getInitialSlot(interpreter, module, op.getName(), op.getValue());
    });
}

static Values callMethod(Interpreter &interpreter, llvm::StringRef name, const Values &arguments) {
  const std::string &className = asModule(arguments.front()).className;
  FuncOp method = interpreter.moduleTrace.program.findMethod(className, name);
  if (!method)
    fail("the method '{}' of '{}' is not in the program", name.str(), className);
  return interpreter.call(method, arguments);
}

/// Importers give the end of a `with` statement a result that nothing uses.
static Values leaveContext(Interpreter &interpreter, Operation *op) {
  if (op->getNumOperands() != 1)
    fail("expected 1 operand, got {}", op->getNumOperands());
  callMethod(interpreter, "__exit__", {interpreter.get(op->getOperand(0)), {}, {}, {}});
  return Values(op->getNumResults());
}

static FuncOp getCallee(Interpreter &interpreter, Operation *op) {
  if (FuncOp callee = interpreter.moduleTrace.program.findCallee(op))
    return callee;
  fail("the function is not in the program");
}

static Values callIndirect(Interpreter &interpreter, mlir::func::CallIndirectOp op) {
  Value callee = interpreter.get(op.getCallee());
  if (Function *function = findObject<Function>(callee))
    return interpreter.call(function->op, interpreter.get(op.getCalleeOperands()));
  fail("expected a function, got {}", callee);
}

static void addGlobalSlotRules(Rules &rules) {
  static auto reject = [](llvm::StringRef slot) {
    return [slot]() -> Value { fail("the global slot @{} has no initial value", slot.str()); };
  };
  rules.addOp<GlobalSlotGetOp>([](Interpreter &interpreter, auto op) {
    interpreter.initializeGlobals();
    return interpreter.state.getSlot("@" + op.getSlot().str(), reject(op.getSlot()));
  });
  static auto set = [](Interpreter &interpreter, llvm::StringRef slot, mlir::Value value) {
    interpreter.initializeGlobals();
    interpreter.state.setSlot("@" + slot.str(), interpreter.get(value), reject(slot));
  };
  rules.addOp<GlobalSlotSetOp>(
      [](Interpreter &interpreter, auto op) { set(interpreter, op.getSlot(), op.getValue()); });
  rules.addOp<InitializeGlobalSlotsOp>([](Interpreter &interpreter, InitializeGlobalSlotsOp op) {
    for (auto [slot, value] : llvm::zip(op.getSlotSymNames(), op.getInitialValues()))
      set(interpreter, mlir::cast<mlir::FlatSymbolRefAttr>(slot).getValue(), value);
  });
}

void addObjectRules(Rules &rules) {
  rules.addOp<NnModuleOp>(evaluateObject);
  rules.addOp<PrimCreateObjectOp>(createObject);
  rules.addOp<PrimGetAttrOp>(getAttribute);
  rules.addOp<PrimSetAttrOp>(setAttribute);
  addGlobalSlotRules(rules);

  rules.addOp<PrimCallMethodOp>([](Interpreter &interpreter, PrimCallMethodOp op) {
    return callMethod(interpreter, op.getName(), interpreter.get(op.getOperands()));
  });
  rules.addOp<PrimEnterOp>([](Interpreter &interpreter, PrimEnterOp op) {
    return callMethod(interpreter, "__enter__", {interpreter.get(op.getInp())});
  });
  rules.addNamedOp("torch.prim.Exit", leaveContext);
  rules.addOp<mlir::func::CallOp>([](Interpreter &interpreter, auto op) {
    return interpreter.call(getCallee(interpreter, op), interpreter.get(op.getOperands()));
  });
  rules.addOp<mlir::func::ConstantOp>([](Interpreter &interpreter, auto op) {
    return std::make_shared<Function>(getCallee(interpreter, op));
  });
  rules.addOp<mlir::func::CallIndirectOp>(callIndirect);
}

} // namespace rushlight::trace

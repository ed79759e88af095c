#include "Entry/Arguments.h"
#include "Entry/EntryFunction.h"
#include "Extract.h"
#include "WriteWatcher.h"

#include "rushlight/Torch/IREEDialects.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Transforms/RegionUtils.h>

namespace rushlight::trace {

using namespace torch;

namespace {
/// What an op of the entry does, with all its steps, to things that can change. Each of those has
/// an address: a storage, a container, the interned name of a slot, or the random state.
struct Effects {
  llvm::DenseSet<const void *> touched, written;
  Reach reach;
};

class EffectLog final : public Observer {
public:
  /// Ends the trace before it commits its state, as `--return` does.
  struct Done {};

  void begin(Interpreter &interpreter, const Entry &entry, const std::vector<Argument> &) override {
    *this = EffectLog();
    terminator = &FuncOp(entry.function).front().back();
    auto &findState = interpreter.graph.findRandomState;
    findState = [this, find = findState] {
      // This log's own address stands for the random state.
      write(this);
      return find();
    };
  }
  void enter(Interpreter &interpreter, const Step &step) override;
  void leave(Interpreter &interpreter, const Step &step, const Values &results) override;
  void end(Interpreter &, Values &results) override {
    current = &effects[terminator];
    touch(results);
    throw Done();
  }

  std::map<Operation *, Effects> effects;
  bool hasRuntimeBody = false;

private:
  void touch(const Values &values);
  void write(const void *address) {
    current->touched.insert(address);
    current->written.insert(address);
  }
  void accessSlot(const Step &step, llvm::StringRef name);
  void accessGlobal(Operation *op);

  Operation *terminator = nullptr;
  Effects *current = nullptr;
  WriteWatcher writes;
  /// Keeps values alive, so that no new one gets the address of an old one.
  Values alive;
  llvm::DenseSet<const void *> seenSlots;
};
} // namespace

void EffectLog::touch(const Values &values) {
  walkValue(makeList(values), [&](const Value &value) {
    if (const void *identity = getIdentity(value);
        identity && current->touched.insert(identity).second)
      alive.push_back(value);
  });
  std::vector<Tensor> tensors = findTensors(values);
  for (const Tensor &tensor : tensors)
    current->touched.insert(getStorage(tensor));
  writes.watch(tensors);
}

void EffectLog::accessSlot(const Step &step, llvm::StringRef name) {
  const Module *module = findObject<Module>(step.operands.front());
  if (!module)
    return;
  current->reach.classesAndSlots.emplace(module->className, name);
  const void *slot =
      mlir::StringAttr::get(step.op->getContext(), module->getPathTo(name)).getAsOpaquePointer();
  current->touched.insert(slot);
  if (mlir::isa<PrimSetAttrOp>(step.op))
    return write(slot);
  // Without an object graph, the first use of a weight gives its type, so it counts as a write.
  if (!module->definition && getClassName(step.op->getResult(0).getType()).empty() &&
      !seenSlots.contains(slot)) {
    seenSlots.insert(slot);
    write(slot);
  }
}

void EffectLog::enter(Interpreter &interpreter, const Step &step) {
  Operation *op = step.op;
  if (step.depth == 0)
    current = &effects[op];
  hasRuntimeBody |= interpreter.graph.isInBody();
  current->reach.functions.insert(step.call.function);
  touch(step.operands);
  llvm::SetVector<mlir::Value> captured;
  mlir::getUsedValuesDefinedAbove(op->getRegions(), captured);
  touch(interpreter.get(captured.getArrayRef()));

  // Some ops change their first operand without changing any element.
  llvm::StringRef function = step.rule.name.split('.').second.split('.').first;
  if (!step.operands.empty() &&
      (step.rule.changesContainer || (function.ends_with("_") && !function.ends_with("__")) ||
       function.starts_with("sym_constrain_range")))
    if (const void *identity = getIdentity(step.operands.front()))
      write(identity);

  if (mlir::isa<PrimGetAttrOp, PrimSetAttrOp>(op))
    accessSlot(step, op->getAttrOfType<mlir::StringAttr>("name"));
  // The ops inside one that is not compound are no steps of their own.
  if (step.isCompound())
    accessGlobal(op);
  else
    op->walk([&](Operation *nested) { accessGlobal(nested); });
}

void EffectLog::accessGlobal(Operation *op) {
  for (llvm::StringRef name : {"slot", "global"})
    if (auto global = op->getAttrOfType<mlir::FlatSymbolRefAttr>(name)) {
      current->touched.insert(global.getAsOpaquePointer());
      if (mlir::isa<GlobalSlotSetOp, iree::GlobalStoreOp, mlir::ml_program::GlobalStoreOp>(op))
        write(global.getAsOpaquePointer());
    }
}

void EffectLog::leave(Interpreter &, const Step &step, const Values &results) {
  for (const void *storage : writes.findWrites(findTensors(step.operands)))
    write(storage);
  touch(results);
}

/// Whether an op tells the tracer something about its operand's type.
static bool annotates(Operation *op) {
  if (auto cast = mlir::dyn_cast<TensorStaticInfoCastOp>(op))
    return getStaticType(cast.getType()) && !getStaticType(cast.getOperand().getType()) &&
           cast.getOperand().getDefiningOp<PrimGetAttrOp>();
  return mlir::isa<BindSymbolicShapeOp>(op) && findArgument(op->getOperand(0));
}

Reach sliceEntry(mlir::ModuleOp module, const Entry &entry, TraceOptions options, bool fails) {
  auto log = std::make_shared<EffectLog>();
  options.observers = {log};
  ModuleTrace moduleTrace(module, options);
  try {
    traceEntry(moduleTrace, entry);
  } catch (const EffectLog::Done &) {
    RUSHLIGHT_ASSERT(!fails);
  } catch (const Failure &) {
    if (!fails)
      throw;
  }

  mlir::Block &block = FuncOp(entry.function).front();
  llvm::DenseSet<Operation *> kept = {&block.back()};
  llvm::DenseSet<const void *> touched;
  Reach reach;
  for (Operation &op : llvm::reverse(block)) {
    const Effects &effects = log->effects[&op];
    // Which tensors a run-time branch or loop ties together is not followed, so all writes stay.
    bool writesNeeded = llvm::any_of(effects.written, [&](const void *address) {
      return log->hasRuntimeBody || touched.contains(address);
    });
    bool bindsSizes = mlir::isa<BindSymbolicShapeOp>(op) && annotates(&op);
    if (!kept.contains(&op) && !writesNeeded && !bindsSizes)
      continue;
    kept.insert(&op);
    op.walk([&](Operation *nested) {
      for (mlir::Value operand : nested->getOperands())
        kept.insert(operand.getDefiningOp());
    });
    if (!moduleTrace.program.hasObjectGraph())
      for (Operation *user : op.getUsers())
        if (annotates(user))
          kept.insert(user);
    touched.insert_range(effects.touched);
    reach.functions.insert_range(effects.reach.functions);
    reach.classesAndSlots.insert(effects.reach.classesAndSlots.begin(),
                                 effects.reach.classesAndSlots.end());
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (!kept.contains(&op))
      op.erase();
  return reach;
}

} // namespace rushlight::trace

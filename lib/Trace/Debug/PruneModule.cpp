#include "Extract.h"

#include "rushlight/Torch/IREEDialects.h"

namespace rushlight::trace {

using namespace torch;

namespace {
/// Finds the ops outside functions that are needed, and the functions.
class Needs {
public:
  Needs(const SourceProgram &program, const Reach &reach) : program(program), reach(reach) {}

  /// Adds an op, and all that it needs in turn.
  void add(Operation *op) {
    for (enqueue(op); !pending.empty();)
      visit(pending.pop_back_val());
  }
  bool contains(Operation *op) const { return needed.contains(op); }
  bool hasSymbol(llvm::StringRef name) const { return contains(program.findSymbol(name)); }
  bool hasSlot(llvm::StringRef className, llvm::StringRef name) const {
    return reach.classesAndSlots.contains({className.str(), name.str()});
  }

private:
  void enqueue(Operation *op) {
    if (op && needed.insert(op).second)
      pending.push_back(op);
  }
  void visit(Operation *op);

  const SourceProgram &program;
  const Reach &reach;
  llvm::DenseSet<Operation *> needed;
  llvm::SmallVector<Operation *> pending;
};
} // namespace

static void forEachSymbol(Operation *op, llvm::function_ref<void(llvm::StringRef)> visit) {
  op->walk([&](Operation *nested) {
    nested->getAttrDictionary().walk(
        [&](mlir::FlatSymbolRefAttr symbol) { visit(symbol.getValue()); });
  });
}

void Needs::visit(Operation *op) {
  if (mlir::isa<ClassTypeOp>(op))
    return;
  if (auto object = mlir::dyn_cast<NnModuleOp>(op)) {
    enqueue(program.findSymbol(object.getClassName()));
    for (SlotOp slot : object.getOps<SlotOp>())
      if (hasSlot(object.getClassName(), slot.getName()))
        enqueue(slot);
    return;
  }
  for (mlir::Value operand : op->getOperands())
    enqueue(operand.getDefiningOp());
  forEachSymbol(op, [&](llvm::StringRef name) { enqueue(program.findSymbol(name)); });
  op->walk([&](Operation *nested) { enqueue(program.findCallee(nested)); });
}

/// An initializer that only lists values can lose those of the slots that are not needed.
static void dropUnneededSlots(GlobalSlotModuleInitializerOp initializer, const Needs &needs) {
  mlir::Block &block = initializer.getInitializer().front();
  if (!llvm::all_of(block.without_terminator(), [](Operation &op) {
        return (op.getNumOperands() == 0 && !mlir::isa<GlobalSlotGetOp>(op)) ||
               mlir::isa<PrimListConstructOp, DerefineOp, TensorStaticInfoCastOp>(op);
      }))
    return;
  auto all = mlir::cast<InitializeGlobalSlotsOp>(block.back());
  llvm::SmallVector<mlir::Attribute> names;
  llvm::SmallVector<mlir::Value> values;
  for (auto [name, value] : llvm::zip(all.getSlotSymNames(), all.getInitialValues()))
    if (needs.hasSymbol(mlir::cast<mlir::FlatSymbolRefAttr>(name).getValue())) {
      names.push_back(name);
      values.push_back(value);
    }
  all.setSlotSymNamesAttr(mlir::ArrayAttr::get(all.getContext(), names));
  all.getInitialValuesMutable().assign(values);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();
}

/// An initializer is needed if it mentions a needed global. It may then need further globals.
static void addInitializers(const SourceProgram &program, Needs &needs) {
  for (bool hasGrown = true; std::exchange(hasGrown, false);)
    for (Operation *initializer : program.getInitializers()) {
      bool isNeeded = false;
      forEachSymbol(initializer, [&](llvm::StringRef name) { isNeeded |= needs.hasSymbol(name); });
      if (!isNeeded || needs.contains(initializer))
        continue;
      if (auto slots = mlir::dyn_cast<GlobalSlotModuleInitializerOp>(initializer))
        dropUnneededSlots(slots, needs);
      needs.add(initializer);
      hasGrown = true;
    }
}

static bool isNeededMember(Operation *member, const Needs &needs) {
  if (auto method = mlir::dyn_cast<MethodOp>(member))
    return needs.hasSymbol(method.getFunction());
  if (auto attribute = mlir::dyn_cast<AttrOp>(member))
    return needs.hasSlot(attribute.getParentOp().getSymName(), attribute.getName());
  return !mlir::isa<SlotOp>(member) || needs.contains(member);
}

void pruneModule(mlir::ModuleOp module, FuncOp entry, const Reach &reach) {
  SourceProgram program(module);
  Needs needs(program, reach);
  needs.add(entry);
  for (Operation *function : reach.functions)
    needs.add(function);
  if (entry.getNumArguments() > 0)
    needs.add(program.findInstance(getClassName(entry.getArgumentTypes().front())));
  addInitializers(program, needs);

  for (Operation &op : *module.getBody())
    if (mlir::isa<ClassTypeOp, NnModuleOp>(op))
      for (Operation &member : llvm::make_early_inc_range(op.getRegion(0).front()))
        if (!isNeededMember(&member, needs))
          member.erase();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*module.getBody())))
    if (!needs.contains(&op)) {
      op.dropAllUses();
      op.erase();
    }
}

} // namespace rushlight::trace

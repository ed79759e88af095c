/// The changes between eras that the reader leaves alone, because the trace takes either spelling.
#include "Torch/TorchBuilder.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Ops/Call.h"
#include "rushlight/Torch/Names.h"

using namespace rushlight;
using namespace rushlight::exporter;

static Value spellDefault(mlir::OpBuilder &builder, mlir::Location place, const ops::Value &value) {
  if (const auto *list = std::get_if<ops::List>(&value)) {
    Values items;
    for (const ops::Value &item : **list)
      items.push_back(spellDefault(builder, place, item));
    Type integer = torch::NamedType::get(builder.getContext(), "int");
    Type type = torch::NamedType::get(builder.getContext(), "list",
                                      items.empty() ? integer : items.front().getType());
    return torch::PrimListConstructOp::create(builder, place, type, items);
  }
  mlir::Attribute constant;
  if (const auto *bit = std::get_if<SymBool>(&value))
    constant = builder.getBoolAttr(bit->isTrue());
  else if (const auto *integer = std::get_if<SymInt>(&value))
    constant = builder.getI64IntegerAttr(integer->getConstantTerm());
  else if (const auto *real = std::get_if<double>(&value))
    constant = builder.getF64FloatAttr(*real);
  else if (const auto *text = std::get_if<std::string>(&value))
    constant = builder.getStringAttr(*text);
  return createConstant(builder, place, constant);
}

static void modernize(Operation *op) {
  llvm::StringRef spelled = op->getName().getStringRef();
  if (op->isRegistered() || !spelled.starts_with("torch.") || op->getNumRegions() > 0)
    return;
  std::string name = "torch." + torch::getCurrentName(spelled);
  std::vector<ops::Value> missing;
  if (const ops::Definition *definition = ops::findDefinition(name))
    missing = ops::getMissingOperands(*definition, op->getNumOperands());
  else if (name == "torch.prim.RaiseException" && op->getNumOperands() == 1)
    missing = {ops::None()};
  if (name == spelled && missing.empty())
    return;
  mlir::OpBuilder builder(op);
  Values operands = op->getOperands();
  for (const ops::Value &value : missing)
    operands.push_back(spellDefault(builder, op->getLoc(), value));
  op->replaceAllUsesWith(builder.create(op->getLoc(), builder.getStringAttr(name), operands,
                                        op->getResultTypes(), op->getAttrs()));
  op->erase();
}

std::unique_ptr<mlir::Pass> exporter::createModernizePass() {
  return core::makePass("rushlight-modernize", "Give ATen ops the names and operands of today",
                        [](mlir::ModuleOp module) { module.walk(modernize); });
}

#include "Unsupported.h"

#include "Onnx/OnnxRules.h"
#include "Recording.h"

namespace rushlight::trace {

UnsupportedOps::UnsupportedOps(ModuleTrace &moduleTrace, llvm::ArrayRef<Entry> entries)
    : moduleTrace(moduleTrace) {
  // A trace for --return may stop anywhere.
  for (const Entry &entry : entries)
    enqueue(entry.function, moduleTrace.options.returns.empty());
  for (Operation *initializer : moduleTrace.program.getInitializers())
    enqueue(initializer, false);
  for (; !pending.empty(); pending.pop_front())
    for (Operation &op : pending.front().first->getRegion(0).getOps())
      scan(&op, pending.front().second);
}

void UnsupportedOps::enqueue(Operation *body, bool isCertain) {
  if (body && visited.insert(body).second)
    pending.emplace_back(body, isCertain);
}

void UnsupportedOps::scan(Operation *op, bool isCertain) {
  if (op->hasTrait<mlir::OpTrait::IsTerminator>() && !op->hasSuccessors())
    return;
  const Rule &rule = moduleTrace.rules.find(op);
  if (!rule.isSupported() && !isCustom(moduleTrace.options, rule)) {
    Occurrences &occurrences = found.try_emplace(rule.name, Occurrences{op, 0}).first->second;
    ++occurrences.count;
    if (getLine(op) < getLine(occurrences.first))
      occurrences.first = op;
    if (llvm::StringRef node = getNodeName(op); !node.empty())
      occurrences.nodes.push_back(node.str());
    hasCertainOp |= isCertain;
    if (!isOnnxNode(op))
      return;
  }
  enqueue(moduleTrace.program.findCallee(op), isCertain && !mlir::isa<mlir::func::ConstantOp>(op));
  bool isCalculation = mlir::isa<torch::ShapeCalculateOp, torch::DtypeCalculateOp>(op);
  bool isConditional = mlir::isa<torch::PrimIfOp, torch::PrimLoopOp>(op) || isOnnxNode(op) ||
                       op->getName().getDialectNamespace() == "scf";
  for (mlir::Region &region : op->getRegions().take_front(isCalculation ? 1 : op->getNumRegions()))
    for (Operation &nested : region.getOps())
      scan(&nested, isCertain && !isConditional);
}

std::string_view getAdvice(llvm::StringRef name) {
  if (name.starts_with("onnx."))
    return "docs/onnx-ops.md lists the ONNX ops that are supported; export the model without the "
           "others, or define them as docs/adding-an-op.md shows";
  if (name.starts_with("aten.") || name.starts_with("prims."))
    return "decompose it when exporting (ExportedProgram.run_decompositions), or define it as "
           "docs/adding-an-op.md shows";
  return "replace it in the model with PyTorch's own ops, and export again";
}

static std::string listNodes(llvm::ArrayRef<std::string> nodes) {
  constexpr size_t most = 8;
  std::string text = format("'{}'", join(nodes.take_front(most), "', '"));
  return nodes.size() > most ? format("{} and {} more", text, nodes.size() - most) : text;
}

void UnsupportedOps::emit() const {
  std::set<std::string_view> givenAdvice;
  for (const auto &[name, occurrences] : found) {
    Operation *op = occurrences.first;
    std::vector<std::string> types;
    for (mlir::Type type : op->getOperandTypes())
      types.push_back(print(type));
    std::string detail = occurrences.nodes.empty()
                             ? format(", first with operands ({})", join(types, ", "))
                             : ": " + listNodes(occurrences.nodes);
    Failure failure{op->getLoc(), format("{}: this op is not supported ({}{})", name.str(),
                                         countOf(occurrences.count, "use"), detail)};
    failure.kind = ErrorKind::Unsupported;
    if (std::string_view advice = getAdvice(name); givenAdvice.insert(advice).second)
      failure.notes.push_back({op->getLoc(), std::string(advice)});
    failure.emit();
  }
}

} // namespace rushlight::trace

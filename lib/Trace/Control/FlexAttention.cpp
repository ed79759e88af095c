/// Flex attention as torch-mlir writes it. It is spelled out like any other, for fusion to find.
#include "FlexAttention.h"

#include "Interpreter.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Ops/Define.h"
#include "rushlight/Ops/Heads.h"

#include <numbers>

namespace rushlight::trace {

using Tensors = std::vector<Tensor>;

namespace {
/// Applies a function of single elements to tensors that broadcast together. It is traced on
/// tensors of rank 0, so it promotes dtypes as in PyTorch, and then each primitive is repeated on
/// the whole tensors.
class ElementwiseCall {
public:
  explicit ElementwiseCall(Interpreter &interpreter)
      : interpreter(interpreter), graph(interpreter.graph) {}

  Tensor run(FuncOp function, const Tensors &arguments) {
    Body &outer = graph.getBody(), &scratch = graph.addBody(outer);
    Values elements;
    for (const Tensor &argument : arguments) {
      mlir::Value element =
          scratch.getBlock().addArgument(graph.getType(argument.getDType(), {}), function.getLoc());
      wholes[element] = argument;
      elements.emplace_back(Tensor::fromNode(wrap(element)));
    }
    graph.enter(scratch);
    Values results = interpreter.call(function, elements);
    if (results.size() != 1)
      fail("expected '{}' to give one result, got {}", function.getName().str(), results.size());
    mlir::Value result = unwrap(toTensor(results[0]).read());
    graph.enter(outer);

    for (Operation &op : scratch.getBlock())
      repeat(&op);
    if (std::optional<Tensor> whole = getWhole(result); whole && !hasControl)
      return *whole;
    failAtLimit("'{}' must only use elementwise ops, and take single elements from tables",
                function.getName().str());
  }

private:
  /// What does not depend on the arguments is used as it is.
  std::optional<Tensor> getWhole(mlir::Value element) const {
    if (auto found = wholes.find(element); found != wholes.end())
      return found->second;
    if (core::getTensorType(element).getElementCount() != 1)
      return std::nullopt;
    return ops::reshape(Tensor::fromNode(wrap(element)), {});
  }

  void repeat(Operation *op) {
    hasControl |= core::isControl(op) || mlir::isa<core::ReadOp>(op);
    if (mlir::isa<core::CheckOp>(op))
      copy(op);
    if (llvm::any_of(op->getOperands(), [&](mlir::Value each) { return wholes.contains(each); }))
      for (mlir::Value result : op->getResults()) {
        bool isElement = core::getTensorType(result).getElementCount() == 1;
        std::optional<Tensor> whole = isElement ? applyToWholes(op) : std::nullopt;
        wholes[result] = whole;
      }
  }

  std::optional<Tensor> applyToWholes(Operation *op) {
    auto gather = mlir::dyn_cast<core::GatherOp>(op);
    Tensors operands;
    for (mlir::Value operand : op->getOperands().drop_front(gather ? 1 : 0)) {
      std::optional<Tensor> whole = getWhole(operand);
      if (!whole)
        return std::nullopt;
      operands.push_back(*whole);
    }
    operands = ops::broadcastAll(operands);
    const Shape &sizes = operands[0].getSizes();
    if (gather && !wholes.contains(gather.getInput()))
      return ops::reshape(ops::gather(Tensor::fromNode(wrap(gather.getInput())), operands), sizes);
    if (core::isView(op))
      return operands[0];
    if (!mlir::isa<core::MapOp, core::CastOp, core::GuardOp>(op))
      return std::nullopt;
    auto inputs = llvm::map_to_vector(operands, [](auto &each) { return unwrap(each.read()); });
    Operation *whole = copy(op);
    whole->setOperands(inputs);
    whole->getResult(0).setType(core::getTensorType(op->getResult(0)).with(sizes));
    return Tensor::fromNode(wrap(whole->getResult(0)));
  }

  Operation *copy(Operation *op) {
    return mlir::OpBuilder::atBlockEnd(&graph.getBody().getBlock()).clone(*op);
  }

  Interpreter &interpreter;
  CoreGraph &graph;
  /// For each value that depends on the arguments. It is empty if that cannot be repeated.
  llvm::DenseMap<mlir::Value, std::optional<Tensor>> wholes;
  bool hasControl = false;
};
} // namespace

/// Gives nothing if the op names no such function.
static std::optional<Tensor> applyFunction(Interpreter &interpreter, Operation *op,
                                           llvm::StringRef attribute, const Tensors &arguments) {
  auto name = op->getAttrOfType<mlir::FlatSymbolRefAttr>(attribute);
  if (!name)
    return std::nullopt;
  FuncOp function = interpreter.moduleTrace.program.findFunction(name.getValue());
  if (!function)
    fail("there is no function '{}'", name.getValue().str());
  if (function.getNumArguments() > arguments.size())
    failAtLimit("'{}' captures tensors, which torch-mlir's importer has left out of the file; "
                "export with rushlight.export",
                name.getValue().str());
  return ElementwiseCall(interpreter).run(function, arguments);
}

static Tensor shareHeads(const Tensor &tensor, const Tensor &query) {
  ops::requireRank(tensor, 4, "the key and the value");
  return ops::repeatHeads(tensor, query.getSize(1));
}

static Values evaluateFlexAttention(Interpreter &interpreter, Operation *op) {
  using namespace ops;
  Values operands = interpreter.get(op->getOperands());
  if (operands.size() != 6)
    fail("expected 6 operands, got {}", operands.size());
  auto query = as<Tensor>(operands[0]);
  requireRank(query, 4, "the query");
  requireFloat(query);
  Tensor key = shareHeads(as<Tensor>(operands[1]), query).to(query.getDType());
  Tensor value = shareHeads(as<Tensor>(operands[2]), query).to(query.getDType());
  Operand factor = holds<None>(operands[3]) ? getDefaultScale(query) : toOperand(operands[3]);
  Tensor scores = scale(multiplyMatrices(query, transpose(key, 2, 3)), factor);

  Shape sizes = scores.getSizes();
  Tensors arguments{scores};
  for (int64_t axis = 0; axis < 4; ++axis)
    arguments.push_back(getIndexAlong(sizes, axis));
  if (std::optional<Tensor> changed = applyFunction(interpreter, op, "score_mod_fn", arguments))
    scores = broadcastTo(changed->to(scores.getDType()), sizes);
  arguments.erase(arguments.begin());
  if (std::optional<Tensor> mask = applyFunction(interpreter, op, "mask_mod_fn", arguments))
    scores = where(mask->to(DType::Bool), scores, -infinity);

  Softmax softmax(scores, {3});
  Tensor output = multiplyMatrices(softmax.getSafeProbabilities(), value).to(query.getDType());
  Values results{output.copy()};
  // PyTorch's op gives these two in base 2.
  Tensor logSum = where(equal(softmax.max, -infinity), -infinity, softmax.max + log(softmax.total));
  for (const Tensor &statistic : {logSum, softmax.max})
    results.emplace_back((squeeze(statistic, {3}) * std::numbers::log2e).copy());
  for (auto [result, type] : llvm::zip(results, op->getResultTypes()))
    if (torch::hasKind(type, "none"))
      result = None();
  return results;
}

void addFlexAttentionRule(Rules &rules) {
  rules.addNamedOp("torch.hop_flex_attention", evaluateFlexAttention);
}

} // namespace rushlight::trace

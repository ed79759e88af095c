#include "FlowRecorder.h"

#include "Entry/Arguments.h"

#include "rushlight/Trace/Debug.h"

namespace rushlight::trace {

void FlowRecorder::Origin::merge(const Origin &other) {
  nodes.insert(other.nodes.begin(), other.nodes.end());
  inputs.insert(other.inputs.begin(), other.inputs.end());
  weights.insert(other.weights.begin(), other.weights.end());
}

FlowRecorder::Origin FlowRecorder::findOrigin(const std::vector<Tensor> &tensors) const {
  Origin origin;
  for (const Tensor &tensor : tensors) {
    auto found = origins.find(tensor.getIdentity());
    Origin own = found != origins.end() ? found->second.second : Origin();
    if (auto writer = lastWriters.find(getStorage(tensor));
        writer != lastWriters.end() && (own.nodes.empty() || *own.nodes.rbegin() < writer->second))
      own.nodes.insert(writer->second);
    origin.merge(own);
  }
  return origin;
}

void FlowRecorder::setOrigin(const std::vector<Tensor> &tensors, const Origin &origin) {
  for (const Tensor &tensor : tensors)
    origins[tensor.getIdentity()] = {tensor, origin};
  writes.watch(tensors);
}

size_t FlowRecorder::addNode(FlowNode node, Origin origin) {
  for (const auto &[type, number] : origin.inputs) {
    auto [entry, isNew] = inputNodes.try_emplace(number, nodes.size());
    if (isNew)
      nodes.push_back({.kind = FlowNode::Input, .title = format("input {}", number), .type = type});
    origin.nodes.insert(entry->second);
  }
  node.sources.assign(origin.nodes.begin(), origin.nodes.end());
  node.weights.assign(origin.weights.begin(), origin.weights.end());
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

void FlowRecorder::begin(Interpreter &, const Entry &, const std::vector<Argument> &arguments) {
  nodes.clear();
  origins.clear();
  lastWriters.clear();
  inputNodes.clear();
  writes = {};
  for (const Argument &argument : arguments)
    if (argument.traced)
      setOrigin(findTensors({argument.value}),
                {.inputs = {{ops::toString(argument.value), argument.traced.getArgNumber()}}});
}

static FlowNode makeFlowNode(const Step &step) {
  return {.title = step.rule.name.str(),
          .name = step.op->getNumResults() ? step.getName(step.op->getResult(0)) : "",
          .line = getLine(step.op),
          .place = findModelPlace(step.op->getLoc())};
}

void FlowRecorder::enter(Interpreter &interpreter, const Step &step) {
  Origin origin = findOrigin(findTensors(step.operands));
  if (interpreter.graph.isInBody())
    (bodyOrigin ? *bodyOrigin : bodyOrigin.emplace()).merge(origin);
  pending.emplace(makeFlowNode(step), std::move(origin));
  pending->first.kind = FlowNode::Failed;
}

/// Whether an op only converts or packs its operands.
static bool isPlumbing(const Step &step) {
  llvm::StringRef dialect = step.op->getName().getDialectNamespace();
  return !step.rule.definition && !step.rule.name.starts_with("onnx.") &&
         (dialect == "torch" || dialect == "torch_c" || dialect == "util" ||
          step.rule.name == "tensor.cast");
}

void FlowRecorder::leave(Interpreter &interpreter, const Step &step, const Values &results) {
  pending.reset();
  std::vector<Tensor> operands = findTensors(step.operands), made = findTensors(results);
  auto isKnown = [&](const Tensor &tensor) { return origins.contains(tensor.getIdentity()); };
  if (interpreter.graph.isInBody() ||
      (step.isCompound() && !bodyOrigin && llvm::all_of(made, isKnown)))
    return;
  Origin origin = findOrigin(operands);
  std::vector<const void *> written =
      step.isCompound() ? writes.findAllWrites() : writes.findWrites(operands);
  if (step.isCompound()) {
    origin.merge(findOrigin(made));
    origin.merge(std::exchange(bodyOrigin, std::nullopt).value_or(Origin()));
  } else if (written.empty() && llvm::all_of(made, isKnown)) {
    return;
  } else if (written.empty() &&
             (isPlumbing(step) || (origin.isConstant() && operands.size() < 2))) {
    llvm::erase_if(made, isKnown);
    for (const Tensor &tensor : made)
      if (auto weight = unwrap(tensor.getRoot().read()).getDefiningOp<core::WeightOp>())
        origin.weights.insert(weight.getKey().str());
    setOrigin(made, origin);
    return;
  }
  FlowNode node = makeFlowNode(step);
  constexpr size_t mostTypes = 3;
  for (auto [index, tensor] : llvm::enumerate(llvm::ArrayRef(made).take_front(mostTypes + 1)))
    node.type +=
        format("{}{}", index ? ", " : "", index < mostTypes ? ops::toString(tensor) : "...");
  size_t number = addNode(std::move(node), std::move(origin));
  setOrigin(made, {.nodes = {number}});
  for (const void *storage : written)
    lastWriters[storage] = number;
}

void FlowRecorder::end(Interpreter &, Values &results) {
  for (const Tensor &tensor : findTensors(results)) {
    Origin origin = findOrigin({tensor});
    bool hasNode = origin.nodes.size() == 1 && origin.inputs.empty();
    size_t number = hasNode ? *origin.nodes.begin()
                            : addNode({.title = "return", .type = ops::toString(tensor)}, origin);
    nodes[number].isResult = true;
  }
}

void FlowRecorder::addFailedOp() {
  if (pending)
    addNode(pending->first, pending->second);
}

} // namespace rushlight::trace

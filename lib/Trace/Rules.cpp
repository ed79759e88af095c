#include "Rules.h"

#include "Control/FlexAttention.h"
#include "Inlined/ScfRules.h"
#include "Onnx/OnnxRules.h"

namespace rushlight::trace {

static llvm::StringRef shorten(llvm::StringRef name) {
  name.consume_front("torch.");
  return name;
}

static Rule &getOrAdd(llvm::StringMap<Rule> &table, llvm::StringRef name) {
  auto &entry = *table.try_emplace(name).first;
  entry.second.name = shorten(entry.getKey());
  return entry.second;
}

Rules::Rules() {
  addTorchRules(*this);
  addObjectRules(*this);
  addControlFlowRules(*this);
  addFlexAttentionRule(*this);
  addNumberRules(*this);
  addContainerRules(*this);
  addRuntimeListRules(*this);
  addStringRules(*this);
  addEnvironmentRules(*this);
  addIREERules(*this);
  addIntegerRules(*this);
  addFloatRules(*this);
  addTensorRules(*this);
  addLinalgRules(*this);
  addLinalgExtRules(*this);
  addScfRules(*this);
}

void Rules::addNamedOp(llvm::StringRef name, Evaluator evaluate) {
  getOrAdd(opRules, name).evaluate = std::move(evaluate);
}

Rule &Rules::addVariadic(const llvm::Twine &name, std::function<Values(const Values &)> apply) {
  Rule &rule = getOrAdd(functionRules, name.str());
  rule.apply = std::move(apply);
  return rule;
}

void Rules::addSpecialCase(llvm::StringRef name, SpecialCase specialCase) {
  getOrAdd(functionRules, name).specialCase = std::move(specialCase);
}

const Rule &Rules::find(Operation *op) {
  // The name inside such an op leaves its domain open, so it is no key for the cache.
  if (isOnnxNode(op)) {
    Rule &rule = getOrAdd(opRules, getOnnxName(op));
    if (!rule.evaluate && isOnnxDefined(op))
      rule.evaluate = [this](Interpreter &interpreter, Operation *node) {
        return evaluateOnnxNode(interpreter, node, [this](llvm::StringRef name) -> const Rule & {
          return getOrAdd(functionRules, name);
        });
      };
    return rule;
  }
  auto wrapper = mlir::dyn_cast<torch::OperatorOp>(op);
  mlir::StringAttr name = wrapper ? wrapper.getNameAttr() : op->getName().getIdentifier();
  const Rule *&cached = (wrapper ? operatorCache : cache)[name];
  if (cached)
    return *cached;
  for (const auto &[isMember, evaluate] : families)
    if (isMember(op))
      addNamedOp(name, evaluate);
  if (auto found = opRules.find(name); !wrapper && found != opRules.end())
    return *(cached = &found->second);
  Rule &rule = getOrAdd(functionRules, shorten(name));
  if (!rule.apply)
    rule.definition = ops::findDefinition(name.getValue());
  return *(cached = &rule);
}

} // namespace rushlight::trace

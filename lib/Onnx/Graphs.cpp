#include "Graphs.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

using llvm::StringRef;

namespace rushlight::onnx {

std::string getNodeName(const NodeProto &node) {
  return getText(node.name().empty() && !node.output().empty() ? node.output(0) : node.name());
}

static llvm::StringSet<> listInitializers(const GraphProto &graph) {
  llvm::StringSet<> names;
  for (const TensorProto &tensor : graph.initializer())
    names.insert(tensor.name());
  return names;
}

/// Its inputs, and what its subgraphs take from outside.
static std::vector<StringRef> listUsedNames(const NodeProto &node) {
  std::vector<StringRef> used(node.input().begin(), node.input().end());
  for (const AttributeProto &attribute : node.attribute()) {
    if (!attribute.has_g())
      continue;
    const GraphProto &graph = attribute.g();
    llvm::StringSet<> own = listInitializers(graph);
    std::vector<StringRef> inner;
    for (const ValueInfoProto &input : graph.input())
      own.insert(input.name());
    for (const NodeProto &nested : graph.node()) {
      own.insert_range(nested.output());
      llvm::append_range(inner, listUsedNames(nested));
    }
    for (const ValueInfoProto &output : graph.output())
      inner.emplace_back(output.name());
    llvm::copy_if(inner, std::back_inserter(used),
                  [&](StringRef name) { return !own.contains(name); });
  }
  return used;
}

std::vector<const NodeProto *> sortNodes(const Nodes &nodes) {
  llvm::StringMap<int> producers;
  for (auto [number, node] : llvm::enumerate(nodes))
    for (const std::string &name : node.output())
      if (!name.empty())
        producers.try_emplace(name, number);

  enum class State { New, Waiting, Placed };
  std::vector<State> states(nodes.size(), State::New);
  std::vector<const NodeProto *> sorted;
  auto pending = llvm::to_vector(llvm::reverse(llvm::seq(nodes.size())));
  while (!pending.empty()) {
    int number = pending.back();
    if (states[number] != State::New) {
      if (std::exchange(states[number], State::Placed) == State::Waiting)
        sorted.push_back(&nodes[number]);
      pending.pop_back();
      continue;
    }
    states[number] = State::Waiting;
    for (StringRef name : listUsedNames(nodes[number])) {
      auto producer = producers.find(name);
      if (producer == producers.end())
        continue;
      if (states[producer->second] == State::Waiting)
        fail("the graph has a cycle, through node '{}' and the value '{}'",
             getNodeName(nodes[number]), getText(name));
      if (states[producer->second] == State::New)
        pending.push_back(producer->second);
    }
  }
  return sorted;
}

std::vector<const ValueInfoProto *> listInputs(const GraphProto &graph) {
  llvm::StringSet<> initializers = listInitializers(graph);
  std::vector<const ValueInfoProto *> inputs;
  for (const ValueInfoProto &input : graph.input())
    if (!initializers.contains(input.name()))
      inputs.push_back(&input);
  return inputs;
}

std::string makeIdentifier(StringRef name) {
  std::string identifier = name.empty() || llvm::isDigit(name.front()) ? "_" : "";
  for (char letter : name)
    identifier += llvm::isAlnum(letter) ? letter : '_';
  return identifier;
}

static const auto &getSizes(const ValueInfoProto &input) {
  return input.type().tensor_type().shape().dim();
}

/// The names that say only that a size is dynamic, and not that it equals another: the usual words
/// for that, any name that one input has twice, as for both the height and the width, and any that
/// is given two values.
static llvm::StringSet<> findPlaceholders(const std::vector<const ValueInfoProto *> &inputs,
                                          const std::map<int, HostType> &given) {
  llvm::StringSet<> placeholders = {"", "?", "*", "-1", "None", "dynamic", "unk", "unknown"};
  for (const ValueInfoProto *input : inputs) {
    llvm::StringSet<> seen;
    for (const auto &size : getSizes(*input))
      if (!seen.insert(size.dim_param()).second)
        placeholders.insert(size.dim_param());
  }
  llvm::StringMap<int64_t> values;
  for (const auto &[number, type] : given)
    if (size_t(number) < inputs.size())
      for (auto [size, value] : llvm::zip(getSizes(*inputs[number]), type.sizes))
        if (values.try_emplace(size.dim_param(), value).first->second != value)
          placeholders.insert(size.dim_param());
  return placeholders;
}

std::vector<std::vector<std::string>> nameSizes(const std::vector<const ValueInfoProto *> &inputs,
                                                const std::map<int, HostType> &given) {
  llvm::StringSet<> placeholders = findPlaceholders(inputs, given), taken;
  llvm::StringMap<std::string> symbols;
  // A name that needs no respelling is its own symbol, wherever it stands.
  for (const ValueInfoProto *input : inputs)
    for (const auto &size : getSizes(*input))
      if (StringRef name = size.dim_param();
          name == makeIdentifier(name) && taken.insert(name).second)
        symbols[name] = name;
  auto makeSymbol = [&](StringRef name) {
    std::string symbol = makeIdentifier(name);
    while (!taken.insert(symbol).second)
      symbol += '_';
    return symbol;
  };

  std::vector<std::vector<std::string>> names;
  for (const ValueInfoProto *input : inputs) {
    std::vector<std::string> &own = names.emplace_back();
    auto isNamed = [&](const auto &size) { return !placeholders.contains(size.dim_param()); };
    if (llvm::none_of(getSizes(*input), isNamed))
      continue;
    for (auto [axis, size] : llvm::enumerate(getSizes(*input))) {
      if (size.has_dim_value() && size.dim_value() >= 0) {
        own.emplace_back();
      } else if (!isNamed(size)) {
        own.push_back(makeSymbol(format("{}_{}", input->name(), axis)));
      } else {
        std::string &symbol = symbols[size.dim_param()];
        if (symbol.empty())
          symbol = makeSymbol(size.dim_param());
        own.push_back(symbol);
      }
    }
  }
  return names;
}

} // namespace rushlight::onnx

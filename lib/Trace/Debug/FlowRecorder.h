#pragma once

#include "Observer.h"
#include "WriteWatcher.h"

#include "rushlight/Trace/Survey.h"

#include <set>

namespace rushlight::trace {

/// Records which op feeds which. Calls are looked into, and a run-time branch or loop is one node.
/// What only converts a tensor, or rearranges one weight or constant, has no node.
class FlowRecorder final : public Observer {
public:
  explicit FlowRecorder(std::vector<FlowNode> &nodes) : nodes(nodes) {}

  void begin(Interpreter &, const Entry &, const std::vector<Argument> &arguments) override;
  void enter(Interpreter &interpreter, const Step &step) override;
  void leave(Interpreter &interpreter, const Step &step, const Values &results) override;
  void end(Interpreter &, Values &results) override;

  /// Adds the op at which the trace has failed.
  void addFailedOp();

private:
  /// The nodes, inputs and weights that a tensor comes from directly.
  struct Origin {
    std::set<size_t> nodes;
    /// The type and the number of each input. An input gets its node when it is first used, so that
    /// it is drawn beside its layer. Sorting by type gives every layer's inputs the same order.
    std::set<std::pair<std::string, unsigned>> inputs;
    std::set<std::string> weights;

    void merge(const Origin &other);
    bool isConstant() const { return nodes.empty() && inputs.empty(); }
  };

  Origin findOrigin(const std::vector<Tensor> &tensors) const;
  void setOrigin(const std::vector<Tensor> &tensors, const Origin &origin);
  size_t addNode(FlowNode node, Origin origin);

  std::vector<FlowNode> &nodes;
  /// By the identity of a tensor, which the entry keeps alive.
  llvm::DenseMap<const void *, std::pair<Tensor, Origin>> origins;
  llvm::DenseMap<const void *, size_t> lastWriters;
  std::map<unsigned, size_t> inputNodes;
  WriteWatcher writes;
  /// What the run-time branch or loop that is under way has read.
  std::optional<Origin> bodyOrigin;
  /// The op that is under way.
  std::optional<std::pair<FlowNode, Origin>> pending;
};

} // namespace rushlight::trace

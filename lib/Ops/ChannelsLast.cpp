/// Keeps images with their channels last, as convolutions read and write them.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The permutation that moves the last of `rank` axes to place 1.
static Axes getChannelsFirstOrder(int64_t rank) {
  Axes order = getAxisRange(rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

static bool hasChannelsLast(Node node) {
  Axes order = getGraph().getPermutation(node);
  return order.size() >= 3 && order == getChannelsFirstOrder(order.size());
}

/// At rank 3, any transposed batch of matrices has its channels last.
static bool isImage(Node node) {
  Graph &graph = getGraph();
  return hasChannelsLast(node) &&
         (graph.getSizes(node).size() > 3 || graph.followsConvolution(node));
}

bool ops::isStoredChannelsLast(const Tensor &tensor) { return hasChannelsLast(tensor.read()); }

bool ops::isChannelsLastImage(const Tensor &tensor) { return isImage(tensor.read()); }

Node ops::recordElementwise(std::vector<Node> inputs,
                            const std::function<Node(const std::vector<Node> &)> &record) {
  if (std::ranges::none_of(inputs, isImage))
    return record(inputs);
  Graph &graph = getGraph();
  Axes order = getChannelsFirstOrder(graph.getSizes(inputs[0]).size());
  for (Node &input : inputs)
    input = graph.permute(input, invertPermutation(order));
  return graph.permute(record(inputs), order);
}

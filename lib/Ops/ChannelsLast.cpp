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

static bool hasChannelsLast(Node node, size_t leastRank) {
  Axes order = getGraph().getPermutation(node);
  return order.size() >= leastRank && order == getChannelsFirstOrder(order.size());
}

bool ops::isStoredChannelsLast(const Tensor &tensor) { return hasChannelsLast(tensor.read(), 3); }

Node ops::recordElementwise(std::vector<Node> inputs,
                            const std::function<Node(const std::vector<Node> &)> &record) {
  // At rank 3 this order is any transposed batch of matrices.
  if (std::ranges::none_of(inputs, [](Node input) { return hasChannelsLast(input, 4); }))
    return record(inputs);
  Graph &graph = getGraph();
  Axes order = getChannelsFirstOrder(graph.getSizes(inputs[0]).size());
  for (Node &input : inputs)
    input = graph.permute(input, invertPermutation(order));
  return graph.permute(record(inputs), order);
}

#include "Driver/Streams.h"

#include <algorithm>
#include <numeric>

using namespace gpusim;

namespace {

struct Executable {
  CUgraph source;
  /// Launches that are under way share it, so an update then makes a copy.
  std::shared_ptr<Graph> graph;
  /// Its launches follow one another, on whichever streams they are.
  std::vector<Mark> lastLaunch;
};

} // namespace

static auto &executables = makeLasting<Handles<CUgraphExec, Executable>>("executable graph");

Handles<CUgraph, Graph> &gpusim::getGraphs() {
  static auto &graphs = makeLasting<Handles<CUgraph, Graph>>("graph");
  return graphs;
}

/// A node's handle is that of its graph, and then its index.
constexpr int nodeBits = 24;

static size_t findNode(CUgraph graph, CUgraphNode node) {
  uintptr_t index =
      reinterpret_cast<uintptr_t>(node) - (reinterpret_cast<uintptr_t>(graph) << nodeBits);
  requireValue(index < getGraphs()[graph]->nodes.size(), "the node is not of that graph");
  return index;
}

static Work prepareNode(const CUDA_KERNEL_NODE_PARAMS &node) {
  return prepareLaunch(node.func, {node.gridDimX, node.gridDimY, node.gridDimZ},
                       {node.blockDimX, node.blockDimY, node.blockDimZ}, node.sharedMemBytes,
                       node.kernelParams, node.extra);
}

/// Later nodes go first wherever they may, so that a missing dependency shows.
static void runGraph(const Graph &graph) {
  std::vector<bool> isDone(graph.nodes.size());
  std::vector<size_t> wanted(graph.nodes.size());
  std::iota(wanted.begin(), wanted.end(), 0);
  while (!wanted.empty()) {
    size_t index = wanted.back(), depth = wanted.size();
    for (size_t dependency : graph.nodes[index].dependencies)
      if (!isDone[dependency])
        wanted.push_back(dependency);
    if (wanted.size() > depth)
      continue;
    if (!isDone[index])
      graph.nodes[index].work();
    isDone[index] = true;
    wanted.pop_back();
  }
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  return enter(__func__, [&] {
    requireValue(flags == 0, "the flags must be 0");
    *graph = getGraphs().add(std::make_shared<Graph>());
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, [&] { getGraphs().remove(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode *handle, CUgraph graph, const CUgraphNode *dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return enter(__func__, [&] {
    requireValue(dependencies || count == 0, "the dependencies are null");
    Graph::Node node = {prepareNode(*parameters), {}, &getCurrentDevice()};
    for (CUgraphNode dependency : std::span(dependencies, count)) {
      size_t index = findNode(graph, dependency);
      requireValue(std::ranges::count(node.dependencies, index) == 0, "a dependency is repeated");
      node.dependencies.push_back(index);
    }
    std::vector<Graph::Node> &nodes = getGraphs()[graph]->nodes;
    *handle = reinterpret_cast<CUgraphNode>((reinterpret_cast<uintptr_t>(graph) << nodeBits) +
                                            nodes.size());
    nodes.push_back(std::move(node));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, unsigned long long flags) {
  return enter(__func__, [&] {
    requireValue(flags <= CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH, "unsupported flags");
    getCurrentDevice();
    countEvent("graph_instantiations");
    *handle = executables.add(std::make_shared<Executable>(
        Executable{graph, std::make_shared<Graph>(*getGraphs()[graph])}));
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
  return enter(__func__, [&] {
    Executable &executable = *executables[handle];
    size_t index = findNode(executable.source, node);
    requireValue(index < executable.graph->nodes.size(), "the node is newer than the executable");
    requireValue(executable.graph->nodes[index].device == &getCurrentDevice(),
                 "the context of a node cannot change");
    Work work = prepareNode(*parameters);
    if (executable.graph.use_count() > 1)
      executable.graph = std::make_shared<Graph>(*executable.graph);
    executable.graph->nodes[index].work = std::move(work);
    countEvent("node_updates");
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return enter(__func__, [&] {
    Executable &executable = *executables[handle];
    Stream &stream = getCurrentStream(streamHandle);
    stream.forbidCapture("launching a graph");
    stream.enqueue([graph = executable.graph] { runGraph(*graph); }, executable.lastLaunch);
    executable.lastLaunch = {stream.getEnd()};
    countEvent("graph_launches");
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return enter(__func__, [&] { executables.remove(handle); });
}

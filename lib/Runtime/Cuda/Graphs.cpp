#include "Graphs.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::cuda;

/// A shorter run gains nothing from a graph.
static constexpr size_t minGraphNodes = 3;
/// Sizes choose among kernels, so a program may have very many runs, and graphs take memory.
static constexpr size_t maxKeptNodes = 1 << 15;

static std::span<const int64_t> getParameter(const KernelCall &call,
                                             std::span<const int64_t> words) {
  return words.subspan(call.firstWord, call.wordCount);
}

/// Calls `use(parameters)`. The driver copies a kernel's parameter before it returns.
template <typename Use>
static void describeCall(const KernelCall &call, std::span<const int64_t> words, Use use) {
  void *parameter = const_cast<int64_t *>(getParameter(call, words).data());
  use(KernelNodeParameters{call.function, call.blocks, call.siblings, 1, call.threads, 1, 1,
                           call.sharedBytes, &parameter});
}

void cuda::launchEach(std::span<const KernelCall> calls, std::span<const int64_t> words,
                      CUstream_st *stream) {
  const Driver &driver = getDriver();
  for (const KernelCall &call : calls)
    describeCall(call, words, [&](const KernelNodeParameters &node) {
      driver.cuLaunchKernel(node.function, node.gridX, node.gridY, node.gridZ, node.blockX,
                            node.blockY, node.blockZ, node.sharedBytes, stream, node.parameters,
                            nullptr);
    });
}

/// A chain of kernels.
class GraphCache::Graph {
public:
  Graph() = default;
  Graph(const Graph &) = delete;
  Graph &operator=(const Graph &) = delete;

  /// The driver keeps what a launch that is under way needs. No destructor does this, as the
  /// context may have gone by then.
  void destroy(const Driver &driver) noexcept {
    if (executable)
      driver.cuGraphExecDestroy.unchecked(executable);
    if (graph)
      driver.cuGraphDestroy.unchecked(graph);
  }

  void build(std::span<const KernelCall> calls, std::span<const int64_t> words) {
    const Driver &driver = getDriver();
    driver.cuGraphCreate(&graph, 0);
    for (const KernelCall &call : calls) {
      Node node;
      describeCall(call, words, [&](const KernelNodeParameters &parameters) {
        driver.cuGraphAddKernelNode(&node.handle, graph,
                                    nodes.empty() ? nullptr : &nodes.back().handle,
                                    nodes.empty() ? 0 : 1, &parameters);
      });
      node.remember(call, words);
      nodes.push_back(std::move(node));
    }
    driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
  }

  /// An update does not affect the launches that were made before it.
  void launch(std::span<const KernelCall> calls, std::span<const int64_t> words,
              CUstream_st *stream) {
    const Driver &driver = getDriver();
    for (size_t number = 0; number < calls.size(); ++number) {
      Node &node = nodes[number];
      const KernelCall &call = calls[number];
      if (node.call == call && std::ranges::equal(node.parameter, getParameter(call, words)))
        continue;
      describeCall(call, words, [&](const KernelNodeParameters &parameters) {
        driver.cuGraphExecKernelNodeSetParams(executable, node.handle, &parameters);
      });
      node.remember(call, words);
    }
    driver.cuGraphLaunch(executable, stream);
  }

private:
  struct Node {
    void remember(const KernelCall &latest, std::span<const int64_t> words) {
      call = latest;
      std::span own = getParameter(call, words);
      parameter.assign(own.begin(), own.end());
    }

    CUgraphNode_st *handle = nullptr;
    KernelCall call{};
    std::vector<int64_t> parameter;
  };

  /// Updates name the nodes of the graph, so it must last as long as the executable.
  CUgraph_st *graph = nullptr;
  CUgraphExec_st *executable = nullptr;
  std::vector<Node> nodes;
};

GraphCache::GraphCache() = default;
GraphCache::~GraphCache() = default;

void GraphCache::clear(const Driver &driver) noexcept {
  for (const auto &[run, graph] : graphs)
    if (graph)
      graph->destroy(driver);
  graphs.clear();
  nodeCount = 0;
}

void GraphCache::launch(size_t place, std::span<const KernelCall> calls,
                        std::span<const int64_t> words, CUstream_st *stream) {
  if (calls.size() < minGraphNodes)
    return launchEach(calls, words, stream);
  if (nodeCount > maxKeptNodes)
    clear(getDriver());
  std::vector<CUfunc_st *> functions(calls.size());
  std::ranges::transform(calls, functions.begin(), &KernelCall::function);
  auto [entry, isNew] = graphs.try_emplace({place, std::move(functions)});
  if (isNew) {
    nodeCount += calls.size();
    return launchEach(calls, words, stream);
  }
  std::unique_ptr<Graph> &graph = entry->second;
  if (!graph) {
    auto built = std::make_unique<Graph>();
    try {
      built->build(calls, words);
    } catch (...) {
      built->destroy(getDriver());
      throw;
    }
    graph = std::move(built);
  }
  graph->launch(calls, words, stream);
}

#include "rushlight/Ops/Graph.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::ops;

static thread_local Graph *currentGraph = nullptr;

GraphScope::GraphScope(Graph &graph) : outer(currentGraph) { currentGraph = &graph; }
GraphScope::~GraphScope() { currentGraph = outer; }

Graph &ops::getGraph() {
  RUSHLIGHT_ASSERT(currentGraph);
  return *currentGraph;
}

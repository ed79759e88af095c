#include "rushlight/Inspect/Drawing.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Printable.h"
#include "rushlight/Support/Wording.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

#include <set>

using namespace rushlight;

namespace {
/// `count` copies of `length` nodes, one after the other.
struct Repeat {
  size_t start = 0, length = 0, count = 1;

  size_t getSaving() const { return length * (count - 1); }
};

class Drawing {
public:
  explicit Drawing(const std::vector<FlowNode> &flow);

  std::string text;

private:
  Repeat findBestRepeat(size_t begin, size_t end) const;
  void drawRange(size_t begin, size_t end);
  void drawNode(size_t number);
  void drawEdges();

  const std::vector<FlowNode> &flow;
  /// Equal for nodes that look alike.
  std::vector<size_t> looks;
  /// The node that is drawn in the place of each.
  std::vector<size_t> standIns;
  size_t clusterCount = 0;
};
} // namespace

/// Graphviz gives a meaning to backslashes and to HTML's entities, even in quotes.
static std::string quoteLines(const std::vector<std::string> &lines) {
  constexpr size_t mostColumns = 100;
  std::string quoted;
  for (const std::string &line : lines) {
    if (line.empty())
      continue;
    quoted += quoted.empty() ? "" : "\\n";
    std::string shown =
        line.size() > mostColumns ? "..." + line.substr(line.size() - mostColumns) : line;
    for (char letter : makePrintable(shown))
      quoted += letter == '&'                     ? "&amp;"
                : letter == '"' || letter == '\\' ? std::string{'\\', letter}
                                                  : std::string{letter};
  }
  return '"' + quoted + '"';
}

Drawing::Drawing(const std::vector<FlowNode> &flow) : flow(flow) {
  std::map<std::string, size_t> numbers;
  for (const FlowNode &node : flow) {
    std::string look =
        format("{} {} {} {}", int(node.kind), node.kind == FlowNode::Input ? "" : node.title,
               node.type, node.weights.size());
    looks.push_back(numbers.try_emplace(look, numbers.size()).first->second);
    standIns.push_back(standIns.size());
  }
  drawRange(0, flow.size());
  for (size_t number = 0; number < flow.size(); ++number) {
    standIns[number] = standIns[standIns[number]];
    if (flow[number].isResult)
      text += format("n{} [peripheries=2]\n", standIns[number]);
  }
  drawEdges();
}

Repeat Drawing::findBestRepeat(size_t begin, size_t end) const {
  // Folding less would hide more than it helps.
  constexpr size_t leastSaving = 6;
  Repeat best;
  for (size_t length = 1; 2 * length <= end - begin && best.getSaving() + length < end - begin;
       ++length)
    // Any copy covers one of these anchors.
    for (size_t anchor = begin; anchor + length < end; anchor += length) {
      size_t first = anchor, last = anchor;
      while (last + length < end && looks[last] == looks[last + length])
        ++last;
      while (last > anchor && first > begin && looks[first - 1] == looks[first - 1 + length])
        --first;
      Repeat found{first, length, (last - first) / length + 1};
      if (found.getSaving() >= leastSaving && found.getSaving() > best.getSaving())
        best = found;
      anchor += (last - anchor) / length * length;
    }
  return best;
}

void Drawing::drawRange(size_t begin, size_t end) {
  while (begin < end) {
    auto [start, length, count] = findBestRepeat(begin, end);
    if (count == 1)
      break;
    drawRange(begin, start);
    text +=
        format("subgraph cluster{} {{\nlabel=\"{} times\" labeljust=l fontsize=16 style=rounded "
               "color=steelblue fontcolor=steelblue penwidth=2\n",
               clusterCount++, count);
    drawRange(start, start + length);
    text += "}\n";
    begin = start + length * count;
    for (size_t copy = start + length; copy < begin; ++copy)
      standIns[copy] = start + (copy - start) % length;
  }
  for (; begin < end; ++begin)
    drawNode(begin);
}

void Drawing::drawNode(size_t number) {
  const FlowNode &node = flow[number];
  constexpr size_t mostWeights = 4;
  std::vector<std::string> lines = {node.title, node.type};
  llvm::append_range(lines, llvm::ArrayRef(node.weights).take_front(mostWeights));
  if (node.weights.size() > mostWeights)
    lines.push_back(format("and {} more", node.weights.size() - mostWeights));
  std::string_view colour = node.kind == FlowNode::Input    ? "palegreen"
                            : node.kind == FlowNode::Failed ? "lightcoral"
                            : node.weights.empty()          ? "white"
                                                            : "lightyellow";
  text += format("n{} [label={} tooltip={} fillcolor={}]\n", number, quoteLines(lines),
                 quoteLines({node.name, node.line ? format("line {}", node.line) : node.title,
                             node.place.module}),
                 colour);
}

void Drawing::drawEdges() {
  std::set<std::pair<size_t, size_t>> edges;
  for (size_t number = 0; number < flow.size(); ++number)
    for (size_t source : flow[number].sources)
      edges.emplace(standIns[source], standIns[number]);
  // One that points back leads from a copy to the next.
  for (auto [from, to] : edges)
    text += format("n{} -> n{}{}\n", from, to,
                   from >= to ? " [style=dashed color=steelblue constraint=false]" : "");
}

std::string rushlight::drawFlow(const std::string &title, const std::vector<FlowNode> &flow) {
  // The limits keep the layout of thousands of nodes to seconds.
  return format(
      "digraph program {{\nlabel={} labelloc=t fontname=Helvetica ranksep=0.25 newrank=true "
      "nslimit=4 mclimit=0.5\n"
      "node [shape=box style=\"filled,rounded\" fontname=Helvetica fontsize=10 height=0.3]\n"
      "edge [arrowsize=0.6]\n{}}}\n",
      quoteLines({title}), Drawing(flow).text);
}

static std::string makeTemporaryFile(llvm::FileRemover &remover, llvm::StringRef contents = "") {
  llvm::SmallString<128> path;
  int descriptor = -1;
  std::error_code error = llvm::sys::fs::createTemporaryFile("rushlight", "", descriptor, path);
  if (!error) {
    remover.setFile(path);
    llvm::raw_fd_ostream file(descriptor, /*shouldClose=*/true);
    file << contents;
    file.close();
    error = file.error();
    file.clear_error();
  }
  if (error)
    fail("cannot write a temporary file for Graphviz: {}", error.message());
  return path.str().str();
}

static std::string readFile(const std::string &path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    fail("cannot read what Graphviz wrote: {}", file.getError().message());
  return (*file)->getBuffer().str();
}

std::string rushlight::renderSvg(const std::string &drawing) {
  llvm::ErrorOr<std::string> dot = llvm::sys::findProgramByName("dot");
  if (!dot)
    fail("an SVG needs Graphviz, whose 'dot' is not on the PATH; install the package graphviz, or "
         "write the drawing's source with {}",
         spellOption("--graph=FILE.dot", "graph.dot"));
  std::array<llvm::FileRemover, 3> removers;
  std::string input = makeTemporaryFile(removers[0], drawing),
              output = makeTemporaryFile(removers[1]), errors = makeTemporaryFile(removers[2]);
  std::array<std::optional<llvm::StringRef>, 3> streams = {input, output, errors};
  std::string cause;
  if (llvm::sys::ExecuteAndWait(*dot, {"dot", "-Tsvg"}, std::nullopt, streams, 0, 0, &cause) != 0)
    fail("Graphviz has failed: {}{}", cause, readFile(errors));
  return readFile(output);
}

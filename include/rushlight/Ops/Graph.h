#pragma once

#include "rushlight/Support/Primitives.h"
#include "rushlight/Support/SymInt.h"

namespace rushlight::ops {

class Tensor;

/// An immutable tensor value in a Graph.
struct Node {
  void *handle = nullptr;
  bool operator==(const Node &) const = default;
};

/// Text for a run-time error, with a `{}` for each value.
struct Message {
  std::string pattern;
  Shape values;
};

/// The ints that symbols can stand for: few enough that a sum of two cannot overflow.
constexpr Range anyInteger = {1 - (int64_t(1) << 62), (int64_t(1) << 62) - 1};

using Axes = std::vector<int64_t>;

/// The attributes of a `core.convolution`.
struct ConvolutionGeometry {
  Shape strides, dilations, before, after;
  SymInt groups;
  bool channelsFirst;
};

/// What a loop starts with, and what each of its trips hands to the next.
struct Trip {
  std::vector<Node> carried;
  SymBool goesOn;
};
using TripRecorder = std::function<Trip(SymInt index, const std::vector<Node> &carried)>;

/// Where op definitions record primitives. Each method is the op of the same name in
/// Core/Primitives.td, which gives its meaning; the caller has met its preconditions.
class Graph {
public:
  virtual ~Graph() = default;

  virtual DType getDType(Node node) const = 0;
  virtual Shape getSizes(Node node) const = 0;
  /// The order of the `permute` that made the node, or none.
  virtual Axes getPermutation(Node node) const = 0;
  /// Whether a few views, pads and elementwise steps lead from a convolution to the node.
  virtual bool followsConvolution(Node node) const = 0;

  virtual Node constant(DType dtype, uint64_t bits) = 0;
  virtual Node size(SymInt value) = 0;
  virtual Node iota(SymInt count) = 0;
  virtual Node undefined(DType dtype, const Shape &sizes) = 0;

  virtual Node map(MapKind kind, const std::vector<Node> &inputs) = 0;
  virtual Node cast(Node input, DType dtype) = 0;
  /// The graph puts the name of the op being traced before this message, and before `check`'s.
  virtual Node guard(Node input, Node valid, const Message &message) = 0;

  virtual Node reshape(Node input, const Shape &sizes) = 0;
  virtual Node broadcast(Node input, const Shape &sizes) = 0;
  virtual Node permute(Node input, const Axes &order) = 0;
  virtual Node slice(Node input, const Shape &starts, const Shape &sizes, const Shape &steps) = 0;
  virtual Node strided(Node input, SymInt offset, const Shape &sizes, const Shape &strides) = 0;
  virtual Node bitcast(Node input, DType dtype, const Shape &sizes) = 0;

  virtual Node insert(Node target, Node update, const Shape &starts, const Shape &steps) = 0;
  virtual Node gather(Node input, const std::vector<Node> &indices) = 0;
  virtual Node scatter(Combiner combiner, Node target, Node update,
                       const std::vector<Node> &indices) = 0;

  virtual Node reduce(Combiner combiner, Node input, const Axes &axes) = 0;
  virtual Node scan(Combiner combiner, Node input, int64_t axis) = 0;
  virtual Node sort(Node keys, SymInt count) = 0;
  virtual Node matmul(Node lhs, Node rhs) = 0;
  virtual Node convolution(ConvolutionKind kind, Node lhs, Node rhs, const Shape &sizes,
                           const ConvolutionGeometry &geometry) = 0;
  virtual Node fourier(Node input, SymInt length, bool isInverse, SymInt count, DType dtype) = 0;

  virtual void check(SymBool condition, const Message &message) = 0;

  /// A symbol for an integer or bool of rank 0, and the same one each time. The call fails if the
  /// value lies outside the range that was given first.
  virtual SymInt readInteger(Node input, Range range) = 0;
  /// A `core.loop` of at most `limit` trips, which keep the types of what they carry.
  virtual std::vector<Node> repeat(SymInt limit, const Trip &first, const TripRecorder &trip) = 0;

  /// Whether the program promises that a symbolic size never broadcasts as 1.
  virtual bool hasStrictShapes() const = 0;
  /// An i64 of rank 0 that random ops read and advance, and that lasts from call to call.
  virtual Tensor getRandomState() = 0;
};

/// While it lives, this thread's tensors record into `graph`.
class GraphScope {
public:
  explicit GraphScope(Graph &graph);
  ~GraphScope();
  GraphScope(const GraphScope &) = delete;
  GraphScope &operator=(const GraphScope &) = delete;

private:
  Graph *outer;
};

Graph &getGraph();

} // namespace rushlight::ops

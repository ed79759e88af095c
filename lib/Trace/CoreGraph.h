#pragma once

#include "Bodies.h"

#include "rushlight/Ops/Tensor.h"

#include <mlir/IR/Builders.h>

namespace rushlight::trace {

inline mlir::Value unwrap(ops::Node node) { return mlir::Value::getFromOpaquePointer(node.handle); }
inline ops::Node wrap(mlir::Value value) { return {value.getAsOpaquePointer()}; }

/// Records primitives as `core` ops at the end of a function, or of a body within it.
class CoreGraph final : public ops::Graph {
public:
  using Node = ops::Node;

  /// What the primitives being recorded come from.
  struct Source {
    mlir::Location location;
    llvm::StringRef opName;
  };
  Source source;
  bool isStrict = false;
  std::function<ops::Tensor()> findRandomState;

  /// `entry` has a block.
  explicit CoreGraph(mlir::func::FuncOp entry)
      : source{entry.getLoc()}, bodies(entry), builder(entry.getContext()) {
    enter(bodies.getEntry());
  }

  template <typename Op, typename... Arguments>
  Op create(Arguments &&...arguments) {
    return Op::create(builder, source.location, std::forward<Arguments>(arguments)...);
  }

  template <typename Op, typename... Arguments>
  Node record(Arguments &&...arguments) {
    return wrap(create<Op>(std::forward<Arguments>(arguments)...));
  }

  core::TensorType getType(DType dtype, const Shape &sizes) const {
    return core::TensorType::get(builder.getContext(), sizes, dtype);
  }
  static core::TensorType getType(Node node) { return core::getTensorType(unwrap(node)); }

  DType getDType(Node node) const override { return getType(node).getDType(); }
  Shape getSizes(Node node) const override { return getType(node).getShape(); }
  ops::Axes getPermutation(Node node) const override;
  bool followsConvolution(Node node) const override;

  Node constant(DType dtype, uint64_t bits) override;
  Node size(SymInt value) override;
  Node iota(SymInt count) override;
  Node undefined(DType dtype, const Shape &sizes) override;

  Node map(MapKind kind, const std::vector<Node> &inputs) override;
  Node cast(Node input, DType dtype) override;
  Node guard(Node input, Node valid, const ops::Message &message) override;

  Node reshape(Node input, const Shape &sizes) override;
  Node broadcast(Node input, const Shape &sizes) override;
  Node permute(Node input, const ops::Axes &order) override;
  Node slice(Node input, const Shape &starts, const Shape &sizes, const Shape &steps) override;
  Node strided(Node input, SymInt offset, const Shape &sizes, const Shape &strides) override;
  Node bitcast(Node input, DType dtype, const Shape &sizes) override;

  Node insert(Node target, Node update, const Shape &starts, const Shape &steps) override;
  Node gather(Node input, const std::vector<Node> &indices) override;
  Node scatter(Combiner combiner, Node target, Node update,
               const std::vector<Node> &indices) override;

  Node reduce(Combiner combiner, Node input, const ops::Axes &axes) override;
  Node scan(Combiner combiner, Node input, int64_t axis) override;
  Node sort(Node keys, SymInt count) override;
  Node fourier(Node input, SymInt length, bool isInverse, SymInt count, DType dtype) override;
  Node matmul(Node lhs, Node rhs) override;
  Node convolution(ConvolutionKind kind, Node lhs, Node rhs, const Shape &sizes,
                   const ops::ConvolutionGeometry &geometry) override;

  /// Throws Error at once if the condition is known to be false.
  void check(SymBool condition, const ops::Message &message) override;
  SymInt readInteger(Node input, Range range) override;
  std::vector<Node> repeat(SymInt limit, const ops::Trip &first,
                           const ops::TripRecorder &trip) override;
  bool hasStrictShapes() const override { return isStrict; }
  ops::Tensor getRandomState() override { return findRandomState(); }

  /// Broadcasts a tensor of rank 0, or of the same rank, to `sizes`.
  Node expand(Node input, const Shape &sizes);
  /// Checks that a tensor has these sizes, and gives it a type that says so.
  Node conform(Node input, const Shape &sizes);
  /// Records a state in the entry function, whatever the current body.
  Node state(llvm::StringRef name, Node initial);

  SymInt addSymbol(Range range) { return core::makeDefinedSymbol(symbolCount++, range); }
  size_t getSymbolCount() const { return symbolCount; }

  Body &addBody(Body &parent) { return bodies.add(parent, source.location); }
  Body &getEntry() { return bodies.getEntry(); }
  Body &getBody() const { return *current; }
  bool isInBody() const { return current->parent != nullptr; }
  void enter(Body &body);
  void endBody(mlir::ValueRange results, const Shape &integers);

  mlir::ValueRange branch(SymBool condition, Body &ifTrue, Body &ifFalse, mlir::TypeRange types,
                          const Shape &symbols);
  /// `body` has an argument for each of `carried`.
  mlir::ValueRange loop(SymBool condition, Body &body, mlir::ValueRange carried,
                        const Shape &symbols, const Shape &initial);
  /// A branch between two tensors of one rank and dtype. The functions must write to no tensor.
  Node choose(SymBool condition, llvm::function_ref<Node()> ifTrue,
              llvm::function_ref<Node()> ifFalse);

  /// Once the entry function is whole: the bodies that it calls, directly or not.
  Functions finish() { return bodies.finish(); }

private:
  core::MessageAttr convert(const ops::Message &message) const;

  Bodies bodies;
  Body *current = nullptr;
  size_t symbolCount = 0;
  mlir::OpBuilder builder;
};

} // namespace rushlight::trace

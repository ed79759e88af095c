#pragma once

#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Ops/Graph.h"

#include <mlir/IR/Builders.h>

namespace rushlight::trace {

inline mlir::Value unwrap(ops::Node node) { return mlir::Value::getFromOpaquePointer(node.handle); }
inline ops::Node wrap(mlir::Value value) { return {value.getAsOpaquePointer()}; }

/// Records primitives as `core` ops at the end of a block.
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

  CoreGraph(mlir::Block &block, mlir::Location location)
      : source{location}, builder(location.getContext()) {
    builder.setInsertionPointToEnd(&block);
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
  Node matmul(Node lhs, Node rhs) override;

  /// Throws Error at once if the condition is known to be false.
  void check(SymBool condition, const ops::Message &message) override;
  bool hasStrictShapes() const override { return isStrict; }

  /// Broadcasts a tensor of rank 0, or of the same rank, to `sizes`.
  Node expand(Node input, const Shape &sizes);
  /// Checks that a tensor has these sizes, and gives it a type that says so.
  Node conform(Node input, const Shape &sizes);

private:
  core::MessageAttr convert(const ops::Message &message) const;

  mlir::OpBuilder builder;
};

} // namespace rushlight::trace

#pragma once

#include "rushlight/Ops/Graph.h"

#include <memory>

namespace rushlight::ops {

/// A PyTorch tensor during the trace: a storage, and a chain of views of it. Copies of a Tensor are
/// the same tensor, as in Python.
class Tensor {
public:
  /// A contiguous tensor with a storage of its own.
  static Tensor fromNode(Node value);

  DType getDType() const;
  const Shape &getSizes() const;
  int64_t getRank() const { return getSizes().size(); }

  /// Applies the views to what the storage holds now.
  Node read() const;
  /// Replaces the elements, which every other view of the storage then sees. `value` has this
  /// tensor's dtype and sizes.
  void write(Node value) const;
  /// Whether anything has been written to the storage.
  bool wasWritten() const;

  /// Python's `is`.
  bool isSameAs(const Tensor &other) const { return state == other.state; }

private:
  struct State;
  std::shared_ptr<State> state;
};

/// For diagnostics: `f32[s0, 3]`.
std::string toString(const Tensor &tensor);

} // namespace rushlight::ops

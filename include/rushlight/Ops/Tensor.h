#pragma once

#include "rushlight/Ops/Graph.h"

#include <memory>

namespace rushlight::ops {

/// One link in a chain of views: a view primitive, and the type that it gives.
struct View {
  enum Kind : uint8_t { Reshape, Permute, Slice, Bitcast, Broadcast, Strided };

  Kind kind;
  DType dtype;
  Shape sizes;
  /// For Slice. For Strided, the one offset and the strides.
  Shape starts, steps;
  /// For Permute.
  Axes order;
};

/// Where PyTorch would keep a tensor's elements. It decides what `as_strided` sees and which ops
/// alias, and never how memory is laid out.
struct Layout {
  Shape strides;
  SymInt offset;
};

/// When a layout is PyTorch's. Where paths meet, a tensor gets one layout for all of them.
struct Certainty {
  SymBool ofStrides = true;
  /// Of where the elements lie in the storage.
  SymBool ofPlace = true;
};

/// A PyTorch tensor during the trace: a storage, and a chain of views of it. Copies of a Tensor are
/// the same tensor, as in Python.
class Tensor {
public:
  // Out of line, which keeps the op definitions small and quick to compile.
  Tensor();
  Tensor(const Tensor &);
  Tensor(Tensor &&) noexcept;
  Tensor &operator=(const Tensor &);
  Tensor &operator=(Tensor &&) noexcept;
  ~Tensor();

  /// A contiguous tensor with a storage of its own.
  static Tensor fromNode(Node value);
  /// Tensors of rank 0 that remember their value, converted to a real `dtype`.
  static Tensor fromInteger(SymInt value, DType dtype = DType::I64);
  static Tensor fromFloat(double value, DType dtype = DType::F64);

  DType getDType() const;
  const Shape &getSizes() const;
  int64_t getRank() const { return getSizes().size(); }
  SymInt getSize(int64_t dim) const { return getSizes()[getAxis(dim)]; }
  SymInt getElementCount() const { return product(getSizes()); }

  /// Wraps a negative dim and rejects a bad one.
  int64_t getAxis(int64_t dim) const;
  /// The same for distinct dims, in ascending order. A tensor of rank 0 accepts 0 and -1, as in
  /// PyTorch, and they name no axis.
  Axes getAxes(const Axes &dims) const;

  /// The value of an integer or bool of rank 0, if it follows from scalars alone.
  std::optional<SymInt> getKnownInteger() const;
  /// The value of any real tensor of rank 0 that is a constant.
  std::optional<double> getKnownFloat() const;
  /// Whether this stands for a Python number, which counts for least in type promotion.
  bool isNumber() const;

  /// Converts the elements. The result may be this tensor, and is never a Python number.
  Tensor to(DType dtype) const;

  /// Applies the views to what the storage holds now.
  Node read() const;
  /// Replaces the elements, which every other view of the storage then sees. `value` has this
  /// tensor's dtype and sizes.
  void write(Node value) const;
  void write(const Tensor &value) const;
  /// Whether anything has been written to the storage.
  bool wasWritten() const;

  /// Python's `is`.
  bool isSameAs(const Tensor &other) const { return state == other.state; }
  /// An address that is the same for two tensors if `isSameAs` holds.
  const void *getIdentity() const { return state.get(); }
  /// The tensor that owns the storage.
  Tensor getRoot() const;

  /// A view of this tensor. Without a layout it is contiguous, and a base of its own.
  Tensor makeView(View view, std::optional<Layout> layout) const;
  /// The elements as they are now, in a new storage that is contiguous or has the dense `strides`.
  Tensor copy(std::optional<Shape> strides = std::nullopt) const;
  bool isView() const;
  Layout getLayout() const;
  Certainty getCertainty() const;
  void setCertainty(Certainty certainty) const;
  /// The layout, for a program that asks for it. The call fails where it is not certain.
  Layout revealLayout(bool withPlace) const;
  /// Returns `result`, which is a view or a copy of this tensor as its strides decide. Where those
  /// are not certain, a write to either fails the call.
  Tensor noteMayAlias(const Tensor &result) const;
  /// The dense tensor that the layout's offset and strides count in.
  Tensor getBase() const;

protected:
  Tensor asNumber() const;

private:
  struct Storage;
  struct State;
  explicit Tensor(Storage storage, DType dtype, Shape sizes);
  std::shared_ptr<State> state;
};

/// A tensor or a Python number. It serves for a schema's `Scalar`, so that one function defines
/// both `add.Tensor` and `add.Scalar`.
class Operand : public Tensor {
public:
  Operand(Tensor tensor) : Tensor(std::move(tensor)) {}
  Operand(SymBool value);
  Operand(SymInt value);
  Operand(double value);
  Operand(int64_t value) : Operand(SymInt(value)) {}
  Operand(int value) : Operand(SymInt(value)) {}

  /// The Python number that a tensor of rank 0 holds.
  static Operand fromItem(const Tensor &tensor);
};

/// For diagnostics: `f32[s0, 3]`.
std::string toString(const Tensor &tensor);

} // namespace rushlight::ops

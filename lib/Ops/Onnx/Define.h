/// Everything that a file of ONNX definitions needs. See docs/adding-an-op.md.
#pragma once

#include "../ATen/Compose.h"
#include "rushlight/Ops/Onnx.h"

namespace rushlight::ops::onnx {

struct Definition;

/// The definitions of ONNX's ops. Each is bound to a signature, which lists the op's inputs and
/// then, after a `*`, its attributes. The function takes them all, in that order:
///
///     ops.add(7, "Gemm(Tensor A, Tensor B, Tensor? C, *, float alpha=1.0, bool transA=0)", gemm);
///     ops.add(1, "com.microsoft::QuickGelu(Tensor X, *, float alpha=1.702)", quickGelu);
///
/// A definition holds from its opset until that of the next one with its name. The types are those
/// of PyTorch's schemas, and become the same C++ types. An input that is not declared as a tensor
/// is converted, so one function serves an operand that was an attribute and became an input:
///
///     Tensor...          any number of inputs, as a vector
///     Tensor[]           a sequence
///     SymInt, SymInt[]   integers that may be symbolic, or be read when the program runs
///     Axis, Axis[]       int64_t and Axes: distinct axes of the first input. If they are known
///                        only when the program runs, there is a branch for each possible value
///     bool               the same, with two branches
///     int, float, and    numbers that must be known when the program is compiled
///     their lists
///     ScalarType         a DType, from ONNX's code for an element type
///     t                  any Value
///
/// What has a `?` or a default may be left out. Several outputs are a tuple, of which a node may
/// take fewer. After `-> Tensor...`, each item of the vector that is returned is an output.
class Registry {
public:
  Registry();
  ~Registry();

  /// `function` is a function, or a lambda that captures nothing.
  template <typename F>
  void add(int64_t opset, std::string_view signature, F function) {
    addFunction(opset, signature, binding::bind(+function));
  }
  /// An op that is the ATen op `name`, such as `leaky_relu`, of the same operands.
  void addAten(int64_t opset, std::string_view signature, std::string_view name);

  const std::vector<std::unique_ptr<Definition>> &getDefinitions() const { return definitions; }

private:
  void addFunction(int64_t opset, std::string_view signature, const binding::Function &function);

  std::vector<std::unique_ptr<Definition>> definitions;
};

/// Each file of definitions specializes this for its own name, which Registry.cpp lists.
template <FamilyName Name>
void registerFamily(Registry &ops);

// The node that is being traced.

/// The version of its domain that the model imports.
int64_t getOpset();
/// How many outputs it has, those without a name included.
size_t getOutputCount();

Tracer &getTracer();

/// ONNX's codes for the element types that no DType stands for; see `HeldType`.
enum ElementCode : int64_t {
  UInt16 = 4,
  UInt32 = 12,
  UInt64 = 13,
  UInt4 = 21,
  Int4 = 22,
  Float4 = 23,
  UInt2 = 25,
  Int2 = 26,
};
/// ONNX's code for the type of a tensor's elements.
int64_t getElementCode(const Tensor &tensor);
/// The same for an input, unless it is left out, and for an output, if the text declares it.
std::optional<int64_t> getInputCode(size_t index);
std::optional<int64_t> getOutputCode(size_t index);
/// The dtype that holds the elements of that type. Throws Error if there is none.
DType decodeElementType(int64_t code);
/// Notes that a tensor of that dtype has elements of that type. An output needs this only if its
/// type is not that of the first input.
Tensor holdAs(const Tensor &tensor, int64_t code);
/// The op `Cast`.
Tensor convertElements(const Tensor &tensor, int64_t code, bool saturates = true);

// Small tensors that follow from constants and sizes are known at compile time, whichever
// definitions computed them. These give their elements in row-major order.

/// Of an integer or bool tensor, if it is known. They may be symbolic.
std::optional<Shape> findIntegers(const Tensor &tensor);
/// Of any real tensor, if they are constants.
std::optional<std::vector<double>> findFloats(const Tensor &tensor);
/// Like `findIntegers`, but reads what is not known when the program runs. The call then fails if
/// an element lies outside `range`.
Shape readIntegers(const Tensor &tensor, Range range = anyInteger);
/// An i64 of rank 1.
Tensor makeIntegers(const Shape &values);
/// A constant of rank 1, of a floating-point dtype.
Tensor makeFloats(const std::vector<double> &values, DType dtype);

/// An operand of an ATen op.
template <typename T>
Value toAten(const T &operand) {
  if constexpr (std::is_same_v<T, bool>) {
    return SymBool(operand);
  } else if constexpr (std::is_integral_v<T>) {
    return SymInt(operand);
  } else if constexpr (std::is_same_v<T, DType>) {
    return binding::toValue(operand);
  } else if constexpr (std::is_same_v<T, std::nullopt_t>) {
    return None();
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(operand));
  } else if constexpr (requires { operand.has_value(); }) {
    return operand ? toAten(*operand) : Value(None());
  } else if constexpr (requires { operand.begin(); }) {
    auto items = std::make_shared<std::vector<Value>>();
    for (const typename T::value_type &item : operand)
      items->push_back(toAten(item));
    return items;
  } else {
    return Value(operand);
  }
}

/// The results of an ATen op, as in `callAtenForAll("topk", x, k, axis)`. Operands that are left
/// out take their defaults. Throws Error if the op is not defined.
std::vector<Value> callAtenWith(std::string_view name, const std::vector<Value> &operands);
template <typename... Operands>
std::vector<Value> callAtenForAll(std::string_view name, const Operands &...operands) {
  return callAtenWith(name, {toAten(operands)...});
}

/// The first result, which is a tensor: `aten("softmax.int", x, axis)`.
template <typename... Operands>
Tensor aten(std::string_view name, const Operands &...operands) {
  return std::get<Tensor>(callAtenForAll(name, operands...).front());
}

/// The outputs of the newest definition of an ONNX op. The operands are in the order of its
/// signature, and those that are left out take their defaults.
Values callDefinition(std::string_view name, const Values &operands);

/// The first output, which is a tensor: `onnxOp("Gather", table, indices, axis)`.
template <typename... Operands>
Tensor onnxOp(std::string_view name, const Operands &...operands) {
  return std::get<Tensor>(callDefinition(name, {toAten(operands)...}).front());
}

} // namespace rushlight::ops::onnx

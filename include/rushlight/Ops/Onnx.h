/// How the tracer calls the definitions of ONNX's ops, and what they need of it.
#pragma once

#include "rushlight/Ops/Value.h"

#include <map>
#include <span>

namespace rushlight::ops::onnx {

using Values = std::vector<Value>;

/// The newest version of the default domain whose meanings the definitions have.
constexpr int64_t newestOpset = 29;

/// One node of a graph. The default domain has an empty name.
struct Use {
  std::string domain, name;
  int64_t opset = 0;
  Values inputs;
  std::map<std::string, Value> attributes;
  size_t outputCount = 0;
};

/// An attribute that is a graph.
struct Subgraph : Object {
  size_t inputCount = 0, outputCount = 0;
  std::function<Values(const Values &)> run;
  /// A tensor with no rows, of the type that an output declares. Throws Error if it declares none.
  std::function<Tensor(size_t output)> makeEmptyStack;
};

/// An element type that no DType stands for. Its tensors hold each element in a wider `carrier`,
/// and the tracer keeps a note of what they are.
struct HeldType {
  /// ONNX's number, and MLIR's spelling.
  int64_t code;
  std::string_view name;
  DType carrier;
  int64_t bits;
  bool isSigned;
};
std::span<const HeldType> listHeldTypes();
/// ONNX's code for a dtype, if it has one.
std::optional<int64_t> encodeElementType(DType dtype);

/// The parts of a trace that need more than recording a primitive.
class Tracer {
public:
  virtual ~Tracer() = default;

  /// The elements of a tensor with constant sizes, in row-major order, if they follow from
  /// constants and sizes alone.
  virtual std::optional<Shape> findIntegers(const Tensor &tensor) = 0;
  virtual std::optional<std::vector<double>> findFloats(const Tensor &tensor) = 0;
  /// The same where they may not: each element that does not is read when the program runs.
  virtual Shape readIntegers(const Tensor &tensor, Range range) = 0;
  /// A constant. Each item has the bits of one element.
  virtual Tensor makeLiteral(DType dtype, const Shape &sizes,
                             const std::vector<uint64_t> &bits) = 0;

  /// Null if the tensor's dtype is all that there is to say.
  virtual const HeldType *findHeldType(const Tensor &tensor) = 0;
  /// The same elements, with another note or none.
  virtual Tensor withHeldType(const Tensor &tensor, const HeldType *type) = 0;
  virtual std::optional<int64_t> getDeclaredCode(size_t output) = 0;
  /// Lets the matmul that gave `product` round its left operand to int8, by blocks.
  virtual void allowRoundingLeft(const Tensor &product) = 0;

  /// These are `prim.If` and `prim.Loop`, with functions for their regions.
  virtual Values branch(SymBool condition, const std::function<Values(bool taken)> &run) = 0;
  virtual Values loop(SymInt limit, const Values &values,
                      const std::function<Values(const Values &)> &run) = 0;
  /// One of TorchScript's ops on lists and optionals, such as `aten.len.t`. Their lengths, and
  /// whether they are None, may be known only when the program runs.
  virtual Value callScriptOp(std::string_view name, const Values &operands) = 0;
  /// Stacks a list, which may turn out to be empty when the program runs.
  virtual Tensor stack(const Value &list) = 0;
};

/// Whether the op has a definition in any opset.
bool isDefined(std::string_view domain, std::string_view name);
/// Whether it has one in the node's opset, which knows all the node's attributes.
bool fitsDefinition(const Use &use);

/// Gives the node's outputs. Throws Error, whose message names neither the op nor its place.
Values call(const Use &use, Tracer &tracer);

/// The carriers for the elements of a constant, from the integers that it is stored in. A type of
/// less than a byte may be packed, and is then stored as a flat tensor of bytes.
Tensor decodeStored(const Tensor &stored, const HeldType &type, const Shape &sizes, bool isPacked);
/// The same tensor. The call fails if an element is not a value of the type.
Tensor guardCarriers(const Tensor &carriers, const HeldType &type);

} // namespace rushlight::ops::onnx

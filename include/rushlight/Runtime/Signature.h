/// What a compiled program takes and gives.
#pragma once

#include "rushlight/Runtime/HostTensor.h"
#include "rushlight/Support/SymInt.h"

#include <unordered_map>

namespace rushlight {

/// How the program uses an input or a weight, which tells what random values suit it.
struct Usage {
  /// For integers that serve as indices: values in [0, indexBound) keep them in range.
  std::optional<SymInt> indexBound;
  /// For the right operand of a matmul: how many products each result sums.
  std::optional<SymInt> fanIn;
};

/// A Scalar is a Python int, float or bool; it travels as a tensor of rank 0 (i64, f64, bool).
/// None takes a number among the inputs or results, and has no value.
enum class ValueKind { Tensor, Scalar, None };

struct InputSpec {
  ValueKind kind = ValueKind::Tensor;
  DType dtype = DType::F32;
  Shape sizes;
  /// For an int: the symbol that stands for its value.
  std::optional<SymInt> value;
  /// Whether a call updates the input in place.
  bool isWritten = false;
  Usage usage;
  /// The one rank that reads and writes its elements, or -1 if all do.
  int32_t holder = -1;

  bool isHeldBy(int rank) const { return holder < 0 || holder == rank; }
};

struct Signature {
  std::string name;
  std::vector<InputSpec> inputs;
  std::vector<ValueKind> results;

  /// The symbols that the inputs bind, in order of first appearance.
  std::vector<SymInt> getSymbols() const;
};

/// A tensor whose data is not in the program.
struct WeightSpec {
  /// Empty if the program names no scope.
  std::string scope;
  std::string key;
  HostType type;
  /// `file:line:column` of its declaration.
  std::string location;
  Usage usage;
  /// Whether loading keeps it as it is, and so does not read it.
  bool isKept = false;
  /// Whether it is declared as bytes with no sign, so that a u8 tensor fits as well as an i8 one.
  bool isSignless = false;
};

using SymbolValues = std::unordered_map<SymInt, int64_t>;

/// Requires a value for each symbol in `expression`.
int64_t evaluate(SymInt expression, const SymbolValues &values);

/// Adds to `values` the symbols that the given inputs determine, and checks those inputs against
/// the signature. An input with no data is skipped. Throws Error that names the input and the
/// cause.
void bindSymbols(const Signature &signature, const std::vector<HostTensor> &inputs,
                 SymbolValues &values);

} // namespace rushlight

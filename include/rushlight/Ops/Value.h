#pragma once

#include "rushlight/Ops/Tensor.h"

#include <variant>

namespace rushlight::ops {

struct Value;

/// Lists and dicts are shared and mutable, as in Python.
using List = std::shared_ptr<std::vector<Value>>;
using Dict = std::shared_ptr<std::vector<std::pair<Value, Value>>>;
struct Tuple {
  List items;
};

struct None {};
struct Device {};

/// A Python number that is known only when the program runs, held in a tensor of rank 0: an f64,
/// or the i64 or bool that `item()` gives.
struct RuntimeNumber {
  Tensor tensor;
};

/// What only the tracer looks into: a module or a function.
struct Object {
  virtual ~Object() = default;
};

/// Any TorchScript value.
struct Value : std::variant<None, SymBool, SymInt, double, RuntimeNumber, std::string, Device,
                            Tensor, List, Tuple, Dict, std::shared_ptr<Object>> {
  using variant::variant;
};

/// Whether it is a bool, an int or a float, known now or only when the program runs.
bool isNumber(const Value &value);
/// Requires a tensor or a number.
Operand toOperand(const Value &value);

/// For diagnostics: `f32[2, 3]`, `[1, 2]`, `None`.
std::string toString(const Value &value);

} // namespace rushlight::ops

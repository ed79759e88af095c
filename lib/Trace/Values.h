/// The values that the tracer computes with, and conversions between them.
#pragma once

#include "rushlight/Ops/Value.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/TorchDialect.h"

#include <llvm/ADT/StringMap.h>

namespace rushlight::trace {

using mlir::Operation;
using mlir::func::FuncOp;
using ops::Dict;
using ops::isNumber;
using ops::List;
using ops::Node;
using ops::RuntimeNumber;
using ops::Tensor;
using ops::Tuple;
using ops::Value;
using Values = std::vector<Value>;

struct Body;

/// An instance of a TorchScript class.
struct Module : ops::Object {
  std::string className;
  /// The dotted path from the root; empty for the root itself.
  std::string path;
  /// Null if the object graph was cut off, or the object is temporary.
  torch::NnModuleOp definition;
  /// Only an object that the call itself made holds its own slots.
  std::optional<llvm::StringMap<Value>> temporarySlots;
  /// The body in which such an object was made.
  const Body *maker = nullptr;

  std::string getPathTo(llvm::StringRef slot) const {
    return (path.empty() ? "" : path + ".") + slot.str();
  }
};

struct Function : ops::Object {
  explicit Function(FuncOp op) : op(op) {}
  FuncOp op;
};

/// What TorchScript gives on a path that never uses the value.
struct Uninitialized : ops::Object {};

/// A value or None, as is decided at run time.
struct Maybe : ops::Object {
  Maybe(SymBool isPresent, Value value) : isPresent(isPresent), value(std::move(value)) {}
  SymBool isPresent;
  Value value;
};

template <typename T>
bool holds(const Value &value) {
  return std::holds_alternative<T>(value);
}

/// Null unless the value is an object of class `T`.
template <typename T>
T *findObject(const Value &value) {
  auto *object = std::get_if<std::shared_ptr<ops::Object>>(&value);
  return object ? dynamic_cast<T *>(object->get()) : nullptr;
}

/// The value as a `T`: one of its alternatives, or an int64_t or bool that is known now. A
/// number that depends on data becomes a symbol. Throws Error that says what was expected.
template <typename T>
T as(const Value &value);

/// Unlike `as<List>`, accepts a list of run-time length.
List asAnyList(const Value &value);
List makeList(Values items);

/// Checks an index that may count from the end, and returns one that counts from the start.
SymInt wrapListIndex(SymInt index, SymInt length);

/// Throws Error if the value is a run-time list, or may be None, or holds such a value.
void requireFixedStructure(const Value &value);

/// The address of a tensor, run-time number, container or object; null for any other value.
const void *getIdentity(const Value &value);

/// i64, f64 or bool.
DType getNumberType(const Value &number);

/// Python's `is`; numbers and strings that are known to be equal count as the same.
bool isSame(const Value &lhs, const Value &rhs);

/// A tensor as it is, and a number as an i64, f64 or bool of rank 0.
Tensor toTensor(const Value &value);

/// A value of a builtin scalar type as a Python number; any other value as it is.
Value toNumber(const Value &value, mlir::Type type);

/// Calls `visit` on a value and then on all that its containers hold, leaving out a dict's keys.
void walkValue(const Value &value, llvm::function_ref<void(const Value &)> visit);

/// Calls the definition of an ATen op that gives one result.
Value callAten(std::string_view name, const Values &operands);

/// A type or attribute as the text spells it.
template <typename T>
std::string print(T item) {
  std::string text;
  llvm::raw_string_ostream(text) << item;
  return text;
}

} // namespace rushlight::trace

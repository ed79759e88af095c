#include "Values.h"

#include "rushlight/Ops/Call.h"

namespace rushlight::trace {

template <typename T>
static T expect(const Value &value, std::string_view kind) {
  if (const T *held = std::get_if<T>(&value))
    return *held;
  fail("expected {}, got {}", kind, value);
}

template <typename T>
static T expectKnown(const Value &value, std::string_view kind) {
  if (holds<RuntimeNumber>(value))
    fail("{} that depends on the data in a tensor is not supported yet here", kind);
  return expect<T>(value, kind);
}

template <>
Value as<Value>(const Value &value) {
  return value;
}

template <>
SymBool as<SymBool>(const Value &value) {
  return expectKnown<SymBool>(value, "a bool");
}

template <>
SymInt as<SymInt>(const Value &value) {
  return holds<SymBool>(value) ? as<SymBool>(value).asInt() : expectKnown<SymInt>(value, "an int");
}

template <>
int64_t as<int64_t>(const Value &value) {
  if (std::optional<int64_t> constant = as<SymInt>(value).getConstant())
    return *constant;
  fail("a value that is known only at run time ({}) is not supported yet here", value);
}

template <>
bool as<bool>(const Value &value) {
  return as<int64_t>(as<SymBool>(value)) != 0;
}

template <>
std::string as<std::string>(const Value &value) {
  return expect<std::string>(value, "a string");
}

template <>
Tensor as<Tensor>(const Value &value) {
  return expect<Tensor>(value, "a tensor");
}

template <>
List as<List>(const Value &value) {
  return expect<List>(value, "a list");
}

template <>
Tuple as<Tuple>(const Value &value) {
  return expect<Tuple>(value, "a tuple");
}

template <>
Dict as<Dict>(const Value &value) {
  return expect<Dict>(value, "a dict");
}

List makeList(Values items) { return std::make_shared<Values>(std::move(items)); }

bool isSame(const Value &lhs, const Value &rhs) {
  auto isSameAsRhs = [&]<typename T>(const T &held) {
    const T &other = std::get<T>(rhs);
    if constexpr (std::is_empty_v<T>)
      return true;
    else if constexpr (std::is_same_v<T, SymBool>)
      return held.asInt() == other.asInt();
    else if constexpr (std::is_same_v<T, RuntimeNumber>)
      return held.tensor.isSameAs(other.tensor);
    else if constexpr (std::is_same_v<T, Tensor>)
      return held.isSameAs(other);
    else if constexpr (std::is_same_v<T, Tuple>)
      return held.items == other.items;
    else
      return held == other;
  };
  return lhs.index() == rhs.index() && std::visit(isSameAsRhs, lhs);
}

Tensor toTensor(const Value &value) {
  if (const auto *number = std::get_if<RuntimeNumber>(&value))
    return number->tensor;
  if (const auto *real = std::get_if<double>(&value))
    return Tensor::fromFloat(*real);
  if (!isNumber(value))
    return as<Tensor>(value);
  return Tensor::fromInteger(as<SymInt>(value), holds<SymBool>(value) ? DType::Bool : DType::I64);
}

Value toNumber(const Value &value, mlir::Type type) {
  return type.isIntOrIndexOrFloat() && holds<Tensor>(value) ? callAten("aten.item", {value})
                                                            : value;
}

static void walkValue(const Value &value, llvm::function_ref<void(const Value &)> visit,
                      int depth) {
  constexpr int maxDepth = 100;
  if (depth > maxDepth)
    fail("lists, tuples and dicts are nested more than {} deep", maxDepth);
  visit(value);
  if (const auto *dict = std::get_if<Dict>(&value))
    for (const auto &entry : **dict)
      walkValue(entry.second, visit, depth + 1);
  if (holds<List>(value) || holds<Tuple>(value))
    for (const Value &item : holds<List>(value) ? *as<List>(value) : *as<Tuple>(value).items)
      walkValue(item, visit, depth + 1);
}

void walkValue(const Value &value, llvm::function_ref<void(const Value &)> visit) {
  walkValue(value, visit, 0);
}

Value callAten(std::string_view name, const Values &operands) {
  const ops::Definition *definition = ops::findDefinition(name);
  if (!definition)
    fail("this needs {}, which is not supported yet", name);
  return ops::call(*definition, operands).front();
}

} // namespace rushlight::trace

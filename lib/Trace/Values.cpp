#include "Values.h"

#include "Control/RuntimeList.h"
#include "Failure.h"

#include "rushlight/Ops/Call.h"
#include "rushlight/Ops/Require.h"

namespace rushlight::trace {

template <typename T>
static T expect(const Value &value, std::string_view kind) {
  if (const T *held = std::get_if<T>(&value))
    return *held;
  fail("expected {}, got {}", kind, value);
}

static std::optional<SymInt> readIfRuntime(const Value &value) {
  const auto *number = std::get_if<RuntimeNumber>(&value);
  if (!number || !isIntegerOrBool(number->tensor.getDType()))
    return std::nullopt;
  return ops::getGraph().readInteger(number->tensor.read(), ops::anyInteger);
}

template <>
Value as<Value>(const Value &value) {
  return value;
}

template <>
SymBool as<SymBool>(const Value &value) {
  if (holds<RuntimeNumber>(value) && getNumberType(value) == DType::Bool)
    return SymBool::fromBit(*readIfRuntime(value));
  return expect<SymBool>(value, "a bool");
}

template <>
SymInt as<SymInt>(const Value &value) {
  if (std::optional<SymInt> symbol = readIfRuntime(value))
    return *symbol;
  return holds<SymBool>(value) ? as<SymBool>(value).asInt() : expect<SymInt>(value, "an int");
}

template <>
int64_t as<int64_t>(const Value &value) {
  if (std::optional<int64_t> constant = as<SymInt>(value).getConstant())
    return *constant;
  failAtLimit("a value that is known only at run time ({}) is not supported yet here", value);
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
  if (findRuntimeList(value))
    requireFixedStructure(value);
  return asAnyList(value);
}

template <>
Tuple as<Tuple>(const Value &value) {
  return expect<Tuple>(value, "a tuple");
}

template <>
Dict as<Dict>(const Value &value) {
  return expect<Dict>(value, "a dict");
}

List asAnyList(const Value &value) { return expect<List>(value, "a list"); }
List makeList(Values items) { return std::make_shared<Values>(std::move(items)); }

SymInt wrapListIndex(SymInt index, SymInt length) {
  ops::require(-length <= index && index < length, "index {} is out of range for {} items", index,
               length);
  return where(index < 0, index + length, index);
}

void requireFixedStructure(const Value &value) {
  walkValue(value, [](const Value &part) {
    if (findObject<RuntimeList>(part))
      failAtLimit("a list whose length is known only at run time is not supported here; stack or "
                  "concatenate it first");
    if (findObject<Maybe>(part))
      failAtLimit("a value that may or may not be None at run time is not supported here; test it "
                  "with 'is None' first");
  });
}

const void *getIdentity(const Value &value) {
  auto getAddress = []<typename T>(const T &held) -> const void * {
    if constexpr (std::is_same_v<T, Tensor>)
      return held.getIdentity();
    else if constexpr (std::is_same_v<T, RuntimeNumber>)
      return held.tensor.getIdentity();
    else if constexpr (std::is_same_v<T, Tuple>)
      return held.items.get();
    else if constexpr (requires { held.get(); })
      return held.get();
    else
      return nullptr;
  };
  return std::visit(getAddress, value);
}

DType getNumberType(const Value &number) {
  if (const auto *runtime = std::get_if<RuntimeNumber>(&number))
    return runtime->tensor.getDType();
  return holds<double>(number) ? DType::F64 : holds<SymBool>(number) ? DType::Bool : DType::I64;
}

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
    for (const Value &item : holds<List>(value) ? *asAnyList(value) : *as<Tuple>(value).items)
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

/// Binds C++ functions to PyTorch's schemas.
#pragma once

#include "rushlight/Ops/Value.h"
#include "rushlight/Ops/Views.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>

namespace rushlight::ops {

class Definition;

namespace binding {

/// An operand that is known to fit its schema's type.
struct Argument {
  const Value &value;
  std::string_view name;
};

/// The schema types that a C++ type can hold: any of `bases`, followed by `suffix`.
struct Accepted {
  std::string_view bases;
  std::string suffix;
};

template <typename T>
struct Parameter {
  static Accepted getAccepted();
  static T convert(Argument argument);
};

template <typename T>
struct Parameter<std::optional<T>> {
  static Accepted getAccepted() {
    Accepted inner = Parameter<T>::getAccepted();
    return {inner.bases, inner.suffix + "?"};
  }
  static std::optional<T> convert(Argument argument) {
    if (std::holds_alternative<None>(argument.value))
      return std::nullopt;
    return Parameter<T>::convert(argument);
  }
};

template <typename T>
struct Parameter<std::vector<T>> {
  static Accepted getAccepted() {
    Accepted inner = Parameter<T>::getAccepted();
    return {inner.bases, inner.suffix + "[]"};
  }
  static std::vector<T> convert(Argument argument) {
    std::vector<T> items;
    for (const Value &item : *std::get<List>(argument.value))
      items.push_back(Parameter<T>::convert({item, argument.name}));
    return items;
  }
};

Value toValue(const Tensor &tensor);
Value toValue(const std::optional<Tensor> &tensor);
Value toValue(const std::vector<Tensor> &tensors);
Value toValue(SymInt value);
Value toValue(SymBool value);
Value toValue(const Shape &values);
Value toValue(DType dtype);
inline Value toValue(Value value) { return value; }

template <typename T>
struct Results {
  static constexpr size_t count = 1;
  static std::vector<Value> convert(const T &result) { return {toValue(result)}; }
};

template <typename... Ts>
struct Results<std::tuple<Ts...>> {
  static constexpr size_t count = sizeof...(Ts);
  static std::vector<Value> convert(const std::tuple<Ts...> &results) {
    return std::apply([](const Ts &...each) { return std::vector<Value>{toValue(each)...}; },
                      results);
  }
};

/// A definition's function, with its type erased.
struct Function {
  void (*pointer)();
  std::vector<Value> (*invoke)(void (*pointer)(), const Argument *arguments);
  std::vector<Accepted> parameters;
  size_t resultCount;
};

template <typename Result, typename... Ts>
Function bind(Result (*function)(Ts...)) {
  auto invoke = [](void (*pointer)(), const Argument *arguments) {
    // Braces convert the operands in order, so the first bad one is reported.
    std::tuple<std::decay_t<Ts>...> values{Parameter<std::decay_t<Ts>>::convert(*arguments++)...};
    return Results<Result>::convert(
        std::apply(reinterpret_cast<Result (*)(Ts...)>(pointer), values));
  };
  return {reinterpret_cast<void (*)()>(function),
          invoke,
          {Parameter<std::decay_t<Ts>>::getAccepted()...},
          Results<Result>::count};
}

} // namespace binding

/// What a schema does not say about an op.
enum class Trait : uint8_t {
  None,
  /// The result's strides follow the operands'.
  Pointwise,
  /// Importers disagree on the result's dtype, so the text decides.
  HasDeclaredType,
};

/// All definitions. A function takes its schema's operands in order, less those that bear on no
/// value, such as `device` and `non_blocking`, and returns several results as a tuple. One that
/// does not fit its schema is refused when it is added.
class OpRegistry {
public:
  OpRegistry();
  ~OpRegistry();

  /// `function` is a function, or a lambda that captures nothing.
  template <typename F>
  void add(std::string_view schema, F function, Trait trait = Trait::None) {
    addFunction(schema, binding::bind(+function), trait);
  }
  template <typename F>
  void addPointwise(std::string_view schema, F function) {
    add(schema, function, Trait::Pointwise);
  }

  /// `name` is like `aten.add_.Tensor`.
  const Definition *find(const std::string &name) const;
  const std::vector<std::string> &getSchemas() const { return schemas; }

private:
  void addFunction(std::string_view schema, const binding::Function &function, Trait trait);

  std::unordered_map<std::string, std::unique_ptr<Definition>> definitions;
  std::vector<std::string> schemas;
};

/// A string literal as the argument of a template.
template <size_t Size>
struct FamilyName {
  constexpr FamilyName(const char (&name)[Size]) { std::copy_n(name, Size, text); }
  char text[Size];
};

/// Each file of definitions specializes this for its own name, which Registry.cpp lists.
template <FamilyName Name>
void registerFamily(OpRegistry &ops);

} // namespace rushlight::ops

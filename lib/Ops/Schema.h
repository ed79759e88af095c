#pragma once

#include "rushlight/Ops/Registry.h"

namespace rushlight::ops {

/// PyTorch's declaration of an op, such as `aten::t(Tensor(a) self) -> Tensor(a)`.
struct Schema {
  struct Parameter {
    /// Whether it only says where or how to compute, as `device` does.
    bool isPlacement() const;

    std::string name;
    /// `Tensor?[]` has the base `Tensor` and the suffix `?[]`.
    std::string base, suffix;
    std::optional<Value> defaultValue;
  };

  static Schema parse(std::string_view text);

  /// Whether the name, without its namespace, is one of the words in `names`.
  bool isOneOf(std::string_view names) const;

  /// `aten.add` and `.Tensor`; the overload may be empty.
  std::string name, overload;
  std::vector<Parameter> parameters;
  size_t resultCount = 0;
  bool returnsTensor = false;
  bool returnsAlias = false;
};

class Definition {
public:
  Schema schema;
  binding::Function function;
  Trait trait;
  /// Whether the result is written to the first operand, as by `add_`.
  bool isInPlace = false;
  /// Whether it is a view, or the copying form of one.
  bool isView = false;
};

/// `words` are separated by single spaces.
bool isAmongWords(std::string_view word, std::string_view words);

/// The name of the definition that `name` stands for, or else `name`.
std::string replaceAlias(std::string_view name);

/// The dtype that PyTorch numbers `code`, if Rushlight has it.
std::optional<DType> decodeDType(int64_t code);

} // namespace rushlight::ops

#pragma once

#include "../Schema.h"
#include "Define.h"

namespace rushlight::ops::onnx {

struct Definition {
  std::string domain, name;
  /// The first in which it holds.
  int64_t opset = 0;
  /// The inputs, and then the attributes.
  std::vector<Schema::Parameter> parameters;
  size_t inputCount = 0;
  /// Whether the last input stands for any number of them. Its type is then that of their list.
  bool hasVariadicInput = false;
  bool hasVariadicOutput = false;
  /// One of these two is set.
  std::optional<binding::Function> function;
  std::string atenName;
};

/// All definitions of an op, from the oldest to the newest.
std::span<const Definition *const> findVersions(std::string_view domain, std::string_view name);

/// Splits `com.microsoft::Gelu` into its domain and its name.
std::pair<std::string_view, std::string_view> splitDomain(std::string_view name);

List makeList(Values items);

/// Makes values of the type out of integers in its carrier, as arithmetic in that type would.
Tensor wrapCarriers(const Tensor &carriers, const HeldType &type);

} // namespace rushlight::ops::onnx

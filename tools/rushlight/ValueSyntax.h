/// The values of `--input` and `--expected_output`.
#pragma once

#include "rushlight/Runtime/Signature.h"

#include <map>

namespace rushlight::tool {

struct Value {
  enum Form {
    Tensor,
    /// A number without a type, kept as `text`.
    Bare,
    /// Only `tensor.type` is set.
    Random,
    Null,
    Ignored,
  };

  /// The tensor that this stands for where a `kind` of value with this dtype is wanted. The caller
  /// checks its type. Throws Error if a bare number does not fit.
  HostTensor resolve(ValueKind kind, DType dtype) const;

  Form form = Tensor;
  HostTensor tensor;
  std::string text;
  /// Whether the type was typed as `i8`, which IREE's users also write for unsigned bytes.
  bool isSignless = false;
};

struct Values {
  std::map<int, Value> byNumber;
  /// The `input.N` entries of a file of results.
  std::map<int, Value> writtenInputs;
};

/// Parses each use of `flag` in order. A value takes the lowest number that is free, unless it is
/// written `N:VALUE`, which also overrides entry N of a file that holds all values. Throws Error,
/// which for bad syntax is of the kind `Usage`.
Values parseValues(std::string_view flag, const std::vector<std::string> &specs);

} // namespace rushlight::tool

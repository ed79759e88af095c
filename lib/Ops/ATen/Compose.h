/// Lets a definition use another by its name.
#pragma once

#include "rushlight/Ops/Call.h"
#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// The results of an op such as `aten.conv1d`. Operands that are left out take their defaults.
inline std::vector<Value> callForAll(std::string_view name, const std::vector<Value> &operands) {
  const Definition *definition = findDefinition(name);
  RUSHLIGHT_ASSERT(definition);
  return call(*definition, operands);
}

/// The first result, which is a tensor.
inline Tensor callOp(std::string_view name, const std::vector<Value> &operands) {
  return std::get<Tensor>(callForAll(name, operands).front());
}

/// An operand of the type `int[]`.
inline Value toList(const Shape &items) { return binding::toValue(items); }

} // namespace rushlight::ops

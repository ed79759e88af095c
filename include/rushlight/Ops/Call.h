/// How the tracer calls the op definitions.
#pragma once

#include "rushlight/Ops/Value.h"

namespace rushlight::ops {

class Definition;

/// The definition for any spelling of an op, such as `torch.aten.add_.Tensor`, `aten.clone` or
/// `torch.valsem.aten.copy`; null if there is none.
const Definition *findDefinition(std::string_view name);

/// Runs a definition on operands in schema order; trailing ones that are left out take their
/// defaults. `declaredType` is the dtype that the text gives the first result, which is followed
/// only where importers disagree. Returns one value for each result of the schema. Throws Error,
/// whose message names neither the op nor its place.
std::vector<Value> call(const Definition &definition, const std::vector<Value> &operands,
                        std::optional<DType> declaredType = std::nullopt);

/// The defaults of the operands after the first `count`, as far as they have any.
std::vector<Value> getMissingOperands(const Definition &definition, size_t count);

/// For the in-place form of an op, the name of the form that gives a new tensor.
std::optional<std::string> getPureTwin(const Definition &definition);

/// PyTorch's number for a dtype.
int64_t encodeDType(DType dtype);

/// For diagnostics: `self: f32[s0, 3], dim: 1, index: 5`.
std::string describeOperands(const Definition &definition, const std::vector<Value> &operands);

} // namespace rushlight::ops

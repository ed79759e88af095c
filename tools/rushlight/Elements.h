/// Types and elements as text, in IREE's spelling: `2x3xi32=[1 2 3][4 5 6]`.
#pragma once

#include "rushlight/Runtime/HostTensor.h"

namespace rushlight::tool {

std::optional<DType> parseElementType(std::string_view name);
std::optional<bool> parseBool(std::string_view text);

/// These throw Error, of the kind `Usage`.
HostType parseType(std::string_view text);
/// No value gives zeros, and one value fills the tensor. A complex value is two numbers.
HostTensor parseElements(const HostType &type, std::string_view text);

/// Elements by their row-major index. The two parts of a complex number count as two floats.
int64_t getInteger(const HostTensor &tensor, int64_t index);
double getFloat(const HostTensor &tensor, int64_t index);

std::string formatType(const HostType &type);
/// Floats get `digits` significant digits.
std::string formatElement(const HostTensor &tensor, int64_t index, int digits = 6);
/// Elements past the first `maxElements` are shown as `...`.
std::string formatTensor(const HostTensor &tensor, int64_t maxElements);

/// Whether `getFloat` reads it. A pair of 4-bit floats is written as the integer of its byte.
bool holdsFloats(DType dtype);

} // namespace rushlight::tool

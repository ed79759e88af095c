/// A plan as bytes, which only a release with the same `abiVersion` can read back.
#pragma once

#include "rushlight/Runtime/Plan.h"

namespace rushlight {

struct EncodedPlan {
  /// CBOR, in which each struct is an array of its fields.
  std::string structure;
  /// The elements of the literals, one after another. They may be as large as a model's weights,
  /// and the CBOR library would read them a byte at a time.
  std::string literals;
};

EncodedPlan encodePlan(const Plan &plan);

/// Throws Error if the bytes are not those of a plan.
Plan decodePlan(std::string_view structure, std::string_view literals);

} // namespace rushlight

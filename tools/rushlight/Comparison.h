#pragma once

#include "Outputs.h"
#include "ValueSyntax.h"

namespace rushlight::tool {

/// Floats match if |got - want| <= absolute + relative * |want|, or if both are NaN.
struct Tolerances {
  std::map<DType, double> absolute = {
      {DType::F16, 1e-3}, {DType::BF16, 1e-2}, {DType::F32, 1e-4}, {DType::F64, 1e-4}};
  double relative = 1e-5;
  bool isExact = false;
};

/// Why the tensors do not match, or an empty string.
std::string findDifference(const HostTensor &got, const HostTensor &want,
                           const Tolerances &tolerances);

/// A `[FAILED]` line for each result that differs from its expected value, or has none.
std::string listFailures(const Outcome &outcome, const Values &expected,
                         const Tolerances &tolerances);

} // namespace rushlight::tool

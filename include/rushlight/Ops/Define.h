/// Everything that a file of op definitions needs. See docs/adding-an-op.md.
#pragma once

#include "rushlight/Ops/Arithmetic.h"
#include "rushlight/Ops/Compute.h"
#include "rushlight/Ops/Registry.h"
#include "rushlight/Ops/Require.h"
#include "rushlight/Ops/Views.h"

#include <algorithm>
#include <limits>

namespace rushlight::ops {

using OptionalTensor = std::optional<Tensor>;
using TensorPair = std::tuple<Tensor, Tensor>;
using TensorTriple = std::tuple<Tensor, Tensor, Tensor>;

constexpr double infinity = std::numeric_limits<double>::infinity();

} // namespace rushlight::ops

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
using OptionalDType = std::optional<DType>;
using OptionalFormat = std::optional<MemoryFormat>;

/// The gradients of an input, a weight and a bias.
using Gradients = std::tuple<OptionalTensor, OptionalTensor, OptionalTensor>;
/// Those that a backward op's `output_mask` asks for.
Gradients keepWanted(const std::vector<bool> &isWanted, const TensorTriple &gradients);

constexpr double infinity = std::numeric_limits<double>::infinity();

} // namespace rushlight::ops

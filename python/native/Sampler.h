#pragma once

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// Defines `Sampler`, which chooses the tokens of one sequence from its logits.
void defineSampler(nanobind::module_ &module);

} // namespace rushlight::python

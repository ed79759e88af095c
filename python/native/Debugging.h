#pragma once

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// Adds what `inspect`, `profile` and `check_finite` need of the compiler.
void defineDebugging(nanobind::module_ &module);

} // namespace rushlight::python

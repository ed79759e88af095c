/// For a program that Python has converted from a file of another format.
#pragma once

#include <nanobind/nanobind.h>

namespace rushlight::python {

void defineConverting(nanobind::module_ &module);

} // namespace rushlight::python

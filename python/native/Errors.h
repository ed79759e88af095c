#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace rushlight::python {

/// Makes an Error that reaches Python a `rushlight.Error`, in both extensions.
void translateErrors();

/// Names, paths and messages may hold any bytes of a file.
inline nanobind::object decode(std::string_view text) {
  return nanobind::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

} // namespace rushlight::python

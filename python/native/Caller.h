#pragma once

#include "Arrays.h"
#include "rushlight/Runtime/Program.h"

namespace rushlight::python {

/// Calls one function of a program with Python's values.
struct Caller {
  /// Releases the GIL while the program runs.
  nb::list call(const nb::args &arguments) const;

  std::shared_ptr<Program> program;
  size_t function;
  /// What errors call the inputs.
  std::vector<std::string> names;
  /// For results, when no argument is an array.
  Framework defaultFramework;
  /// Where these are not empty, the program sees each tensor with its axes in that order.
  std::vector<AxisOrder> inputOrders, resultOrders;
};

} // namespace rushlight::python

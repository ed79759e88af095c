/// Calls whose tensors are in a GPU's memory, and whose results stay there.
#pragma once

#include "Caller.h"

namespace rushlight::python {

/// As `Caller::callInto`, for a program on a GPU. Missing if all arrays are the host's, so that the
/// session can copy them there and back.
std::optional<nb::list> callOnGpu(const Caller &caller, const nb::tuple &destinations,
                                  const nb::args &arguments);

} // namespace rushlight::python

#pragma once

#include "Inputs.h"
#include "rushlight/Driver/Inspect.h"
#include "rushlight/Formats/WeightStore.h"

#include <nlohmann/json_fwd.hpp>

namespace rushlight::tool {

/// All that `inspect` tells, with the figures worked out for the sizes that `inputs` choose.
/// docs/debugging.md lists the keys.
nlohmann::ordered_json describe(const std::string &name, const Inspection &inspection,
                                const Inputs &inputs, const WeightStore &weights);

/// The same for people, with long lists cut short.
std::string formatInspection(const nlohmann::ordered_json &report);

} // namespace rushlight::tool

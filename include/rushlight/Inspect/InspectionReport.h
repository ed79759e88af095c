#pragma once

#include "rushlight/Formats/WeightStore.h"
#include "rushlight/Inspect/Inspection.h"

#include <nlohmann/json_fwd.hpp>

namespace rushlight {

/// Gives a value to each symbol of a signature.
using SizeChooser = std::function<SymbolValues(const Signature &)>;

/// All that `inspect` tells, with the figures worked out for the chosen sizes. docs/debugging.md
/// lists the keys.
nlohmann::ordered_json describeInspection(const std::string &name, const Inspection &inspection,
                                          const SizeChooser &chooseSizes,
                                          const WeightStore &weights);

/// The same for people, with long lists cut short.
std::string formatInspection(const nlohmann::ordered_json &report);

} // namespace rushlight

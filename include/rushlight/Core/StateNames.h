#pragma once

namespace rushlight::core {

/// On the `store_global` with which the load function starts a state: the name of that state.
constexpr const char *stateNameAttrName = "core.state_name";

} // namespace rushlight::core

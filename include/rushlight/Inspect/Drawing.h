/// Draws the flow of a program through Graphviz.
#pragma once

#include "rushlight/Trace/Survey.h"

namespace rushlight {

/// The flow in Graphviz's language, with each run of equal layers drawn once.
std::string drawFlow(const std::string &title, const std::vector<FlowNode> &flow);

/// Runs Graphviz's `dot`. Throws Error.
std::string renderSvg(const std::string &drawing);

} // namespace rushlight

#pragma once

#include "Rules.h"

namespace rushlight::trace {

/// The rule for `torch.hop_flex_attention`, which names its score and mask functions.
void addFlexAttentionRule(Rules &rules);

} // namespace rushlight::trace

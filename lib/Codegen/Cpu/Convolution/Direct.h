/// The templates for convolutions that would make poor matmuls: those with narrow groups, as a
/// depthwise one has, or with few channels or filters.
#pragma once

#include "ConvolutionProblem.h"

namespace rushlight::codegen {

/// What the lanes of a vector of sums stand for.
enum class LaneUse {
  /// The filters of neighbouring groups. A vector of channels is shuffled to meet them.
  Groups,
  /// Filters of one group. Each channel is broadcast, so the image may have any layout.
  Filters,
  /// Channels, whose sums are added up at the end. Each of the few filters has a vector.
  Channels,
};

/// Nothing if the templates cannot take such groups, of so many channels and filters each.
std::optional<LaneUse> chooseLaneUse(ConvolutionKind kind, int64_t groups, int64_t channels,
                                     int64_t filters, int64_t lanes);

/// The weight is packed in panels of one vector. Their columns are the filters, and their rows the
/// taps by the channels; or for `LaneUse::Channels`, the channels, and the filters by the taps.
Workload emitDirect(KernelEmitter &emitter, const ConvolutionProblem &problem);
Workload emitDirectWeightGradient(KernelEmitter &emitter, const ConvolutionProblem &problem);

} // namespace rushlight::codegen

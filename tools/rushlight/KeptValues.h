/// What `run --dump-values` and `run --check-finite` do after the call.
#pragma once

#include "Outputs.h"
#include "rushlight/Formats/OutputFiles.h"
#include "rushlight/Trace/Survey.h"

namespace rushlight::tool {

/// Moves the kept values, which follow the program's own results, into a safetensors file.
void takeKeptValues(const KeptValues &kept, std::vector<HostTensor> &results, FileContents &file);

/// Points out results that are not finite, although no op was to blame.
void noteNonFiniteResults(const Outcome &outcome);

} // namespace rushlight::tool

/// A session as the command line describes it.
#pragma once

#include "CommandLine.h"
#include "rushlight/Session/Session.h"

namespace rushlight::tool {

/// Opens the program, and the files of `--parameters`. Throws Error.
Session openSession(const Options &options);

/// Throws Error if any weight is missing or does not fit. If files were given and yet some weights
/// are random, it prints a note.
void checkWeights(const BoundWeights &bound, const std::vector<WeightSpec> &weights);

} // namespace rushlight::tool

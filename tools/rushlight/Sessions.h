/// A session as the command line describes it.
#pragma once

#include "CommandLine.h"
#include "rushlight/Session/Session.h"

namespace rushlight::tool {

/// Opens the program, and the files of `--parameters`. Throws Error.
Session openSession(const Options &options);

/// Gives the session the device of `--device`, and returns the options that compile for it. Throws
/// Error.
CompileOptions chooseTarget(const Options &options, Session &session);

/// Throws Error if any weight is missing or does not fit. If files were given and yet some weights
/// are random, it prints a note.
void checkWeights(const BoundWeights &bound, const std::vector<WeightSpec> &weights);

} // namespace rushlight::tool

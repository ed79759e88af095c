/// Writes programs and weights to files and to pickles.
#pragma once

#include "Weights.h"

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// Writes the compiled `file` as a `.rush` file. With no `embeddedKeys`, all weights go inside it.
void save(ProgramFile file, const Weights &weights, const WeightSource &source,
          const std::string &path, const std::optional<std::vector<std::string>> &embeddedKeys,
          const std::optional<std::string> &externalizedPath);

/// The state of a file leaves out its weights, which are in that of its `Weights`.
nanobind::tuple getFileState(ProgramFile file);
void setFileState(ProgramFile *file, const nanobind::tuple &state);

nanobind::tuple getWeightsState(const Weights &weights);
void setWeightsState(Weights *weights, const nanobind::tuple &state);

} // namespace rushlight::python

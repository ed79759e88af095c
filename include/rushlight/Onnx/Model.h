#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Formats/WeightStore.h"

namespace rushlight::onnx {

inline bool isModel(const Source &source) {
  return identifyContents(source.getBytes()) == FileKind::Onnx;
}

/// Whether `openModel` is to follow `openProgram`. A model that is compiled needs it, and so the
/// compiler's library, only for given weights, as they may replace constants in its code.
inline bool needsOpening(const ProgramFile &program, const WeightStore &given) {
  return isModel(program.source) && (!program.compiled || !given.getEntries().empty());
}

/// Parts an ONNX model from its weights, so that its code depends only on what is left.
/// In:    A program whose source is a model, as `openProgram` has read it from `path`. That may be
///        a `.rush` file, whose model has been parted before.
/// Out:   Large tensors are in `program.weights`, and only their keys in the source. Small ones,
///        which may be sizes or axes, are in the source as dense raw data. `given` overrides both
///        kinds, and has the files of external data among its origins. The attachment
///        `outputs.json` lists the names of the outputs.
/// Fails: With an Error, if the model is damaged, or has data that lies outside its folder.
void openModel(ProgramFile &program, const std::string &path, WeightStore &given);

} // namespace rushlight::onnx

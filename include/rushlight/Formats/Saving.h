/// What every way of saving a program must see to.
#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Formats/WeightStore.h"

namespace rushlight {

/// Unlike std::filesystem::equivalent, this also compares pipes and devices.
bool isSameFile(const std::string &lhs, const std::string &rhs);

/// Whether writing there would destroy the program's file, or one that its weights are in.
bool isOrigin(const std::string &path, const ProgramFile &program, const WeightStore &weights);

/// Whether the path leads to the `.rush` file that the program was read from. Such a file may be
/// rebuilt in place, if the next two have their say.
bool isOwnRushFile(const std::string &path, const ProgramFile &program);

/// Adds to `saved` those of the weights inside a file that it lacks. Throws Error if `given`, which
/// has them after all others, overrides one.
void keepOwnWeights(const std::vector<EmbeddedWeight> &own, const WeightStore &given,
                    std::vector<EmbeddedWeight> &saved);

/// Throws Error if given weights have replaced constants in the ONNX model of the file at `path`.
void requireOwnConstants(const std::string &path, const ProgramFile &program);

/// Cuts each absolute path of a source location down to the file's name. The text may be MLIR, with
/// `"/a/model.py":3:1` in its locations, or messages that start with `/a/model.py:3:1`.
std::string stripFolders(std::string_view text);

/// The same for the source, its name and the plan.
void stripFolders(ProgramFile &program);

} // namespace rushlight

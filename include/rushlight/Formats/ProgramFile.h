/// A program with all that a `.rush` file holds. docs/rush-files.md describes the format.
#pragma once

#include "rushlight/Formats/TensorFile.h"
#include "rushlight/Runtime/Program.h"
#include "rushlight/Runtime/Requirements.h"
#include "rushlight/Support/Placement.h"

#include <map>

namespace rushlight {

/// Torch-dialect text or bytecode, or an ONNX model.
struct Source {
  /// What diagnostics call it.
  std::string name;
  /// Followed by a zero byte, which MLIR's parser needs.
  Buffer data;
  size_t size = 0;

  static Source copy(std::string name, std::string_view bytes);
  std::string_view getBytes() const { return {reinterpret_cast<const char *>(data.get()), size}; }
};

/// All but the source that decides what is compiled.
struct BuildOptions {
  /// The functions to compile, in the order of `Plan::functions`. Empty means the default one.
  std::vector<std::string> functions;
  /// False turns off fusion and rewriting.
  bool optimize = true;
  /// `host`, or one of LLVM's names. Empty means what a `.rush` file was built for, else `host`.
  std::string cpu;
  /// An architecture such as `sm_80`, to compile for that GPU and not for the CPU. If this and
  /// `cpu` are both empty, a `.rush` file keeps its target.
  std::string gpu;
  /// Whether a GPU may round the operands of f32 matmuls and convolutions to TF32. None means what
  /// a `.rush` file was built with, else false.
  std::optional<bool> allowsTf32;
  /// Whether matmuls with quantised weights may round their other operand to int8. None means what
  /// a `.rush` file was built with, else false.
  std::optional<bool> roundsActivations;
  /// Use what is whole in a file that is cut off.
  bool salvage = false;
  /// Values to return in place of the results: `%N`, `%N#K`, `line:L` or `path/%N`.
  std::vector<std::string> returns;
  /// Types, by input number, for inputs whose rank or dtype the program leaves out.
  std::map<int, HostType> inputTypes;
  /// What weight files said about the weights that the program declares no type for.
  std::map<std::string, std::optional<HostType>> weightTypes;
  /// Whether errors point at an op's own `loc(...)`, for text that the user has never seen.
  bool pointsAtOrigins = false;
  /// Which program of a log, from 1. With 0 it is the first in the Torch dialect.
  int moduleNumber = 0;
  /// It is not saved: a `.rush` file holds the code for one process.
  Placement placement;

  bool operator==(const BuildOptions &) const = default;
};

/// The same options give the same text.
std::string toString(const BuildOptions &options);

/// The options that a file was built with, changed only where `wanted` asks for something else.
BuildOptions mergeOptions(BuildOptions saved, const BuildOptions &wanted);

struct EmbeddedWeight {
  std::string scope;
  StoredTensor tensor;

  static EmbeddedWeight inMemory(std::string scope, std::string key, const HostTensor &tensor);
};

struct ProgramFile {
  Source source;
  BuildOptions options;
  /// Missing if the source is not compiled yet, or was compiled for a runtime with another ABI.
  std::optional<CompiledProgram> compiled;
  Requirements requirements;
  /// By function. A name is empty where the source has none.
  std::map<std::string, std::vector<std::string>> inputNames;
  std::vector<EmbeddedWeight> weights;
  /// JSON with which the Python package nests inputs and results, or empty.
  std::string pythonInterface;
  /// Where `openProgram` found it, with links followed. Empty if that was no file.
  std::string origin;
  /// Other files that travel with the program, such as a tokenizer, by name. Each holds bytes.
  std::map<std::string, StoredTensor> attachments;
};

/// Reads Torch-dialect text, bytecode, an ONNX model or a `.rush` file; `-` is standard input.
/// Machine code is taken only from a file whose name ends in `.rush`, as no one expects any in
/// another. See `onnx::needsOpening` for what follows. Throws Error.
ProgramFile openProgram(const std::string &path);

/// Whether the program needs no compiling for these options. With `runsHere`, throws Error if its
/// code is for another CPU, unless they ask for this one.
bool holdsCodeFor(const ProgramFile &program, const BuildOptions &wanted, bool runsHere = true);

/// Throws Error if the file is cut off or corrupt. A weight or an attachment is checked when it is
/// loaded.
ProgramFile readRushFile(const InputFile &file, bool takesCode = true);

/// One that is not compiled is written as if by another release.
void writeRushFile(FileContents &file, const ProgramFile &program);

/// Each weight that the plan needs, once.
std::vector<EmbeddedWeight> collectWeights(const Plan &plan, const WeightSource &source);

/// Writes safetensors. Throws Error if two scopes share a key.
void writeWeights(FileContents &file, const std::vector<EmbeddedWeight> &weights);

} // namespace rushlight

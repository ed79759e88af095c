#pragma once

#include "rushlight/Runtime/Plan.h"

#include <functional>
#include <map>

namespace rushlight {

struct CompileOptions {
  /// The functions to compile, in the order of `Plan::functions`. Empty means the default one.
  std::vector<std::string> functions;
  /// False turns off fusion and rewriting.
  bool optimize = true;
  /// `host`, or one of LLVM's names.
  std::string cpu = "host";
  /// Use what is whole in a file that is cut off.
  bool salvage = false;
  /// Values to return in place of the results: `%N`, `%N#K`, `line:L` or `path/%N`.
  std::vector<std::string> returns;
  /// Types, by input number, for inputs whose rank or dtype the program leaves out.
  std::map<int, HostType> inputTypes;
  /// The type of a weight that the program declares none for, if a weight file has it.
  std::function<std::optional<HostType>(const std::string &key)> findWeightType;
};

/// Compiles the program in a file, or on standard input for `-`. Throws Error, whose message is
/// the complete diagnostics, each line starting `file:line:column: error:` where there is a place.
CompiledProgram compileFile(const std::string &path, const CompileOptions &options);

} // namespace rushlight

#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace rushlight::codegen {

/// The CPU to generate code for. Tile and block sizes follow from these figures alone.
struct Target {
  /// What `get` was given.
  std::string name;
  std::string triple, cpu, features;
  int64_t vectorBytes;
  int64_t vectorRegisters;
  /// The second-level cache of one core.
  int64_t cacheBytes;
  /// Whether it has AMX, for bf16 and for bytes.
  bool hasMatrixUnit;
  /// LLVM's names for all that the CPU has, whether `cpu` or `features` says so.
  std::set<std::string, std::less<>> allFeatures;

  bool has(std::string_view feature) const { return allFeatures.contains(feature); }

  /// `host`, or one of LLVM's x86-64 or AArch64 names. Throws Error for any other.
  static Target get(const std::string &name);

  std::unique_ptr<llvm::TargetMachine> createMachine() const;
};

} // namespace rushlight::codegen

#include "rushlight/Codegen/Cpu/Target.h"

#include "Common/LLVMTools.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Support/Error.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

#include <fstream>
#include <unistd.h>

using namespace rushlight;
using namespace rushlight::codegen;

static std::unique_ptr<llvm::MCSubtargetInfo> describeSubtarget(const Target &target) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      findLLVMTarget(target.triple)
          .createMCSubtargetInfo(llvm::Triple(target.triple), target.cpu, target.features));
}

/// 0 if the system does not say.
static int64_t getHostCacheBytes() {
  int64_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kibibytes;
  return kibibytes > 0 ? kibibytes << 10 : std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
}

static Target identifyHost() {
  std::vector<std::string> features;
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  // LLVM does not ask whether the system lets a process use it.
  if (present.lookup(matrixUnitFeature))
    present[matrixUnitFeature] = present["amx-int8"] =
        findShortfall({"x86_64", {matrixUnitFeature, "amx-int8"}}).empty();
  for (const auto &feature : present)
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  llvm::sort(features);
  return {.triple = llvm::sys::getProcessTriple(),
          .cpu = llvm::sys::getHostCPUName().str(),
          .features = join(features, ","),
          .cacheBytes = getHostCacheBytes()};
}

static Target identify(const std::string &name) {
  if (name == "host")
    return identifyHost();
  for (const std::string &triple :
       {llvm::sys::getProcessTriple(), std::string("x86_64-unknown-linux-gnu"),
        std::string("aarch64-unknown-linux-gnu")}) {
    if (!describeSubtarget({.triple = triple})->isCPUStringValid(name))
      continue;
    Target target{.triple = triple, .cpu = name};
    if (!llvm::Triple(triple).isX86() || describeSubtarget(target)->checkFeatures("+64bit"))
      return target;
  }
  fail("unknown CPU '{}'. Use host, x86-64-v3, x86-64-v4, or one of LLVM's names for a 64-bit x86 "
       "or Arm CPU, such as znver3 or neoverse-v1",
       name);
}

Target Target::get(const std::string &name) {
  Target target = identify(name);
  target.name = name;
  for (const llvm::SubtargetFeatureKV &feature :
       describeSubtarget(target)->getEnabledProcessorFeatures())
    target.allFeatures.emplace(feature.Key);
  bool isX86 = llvm::Triple(target.triple).isX86(), hasAVX512 = target.has("avx512f");
  target.vectorBytes = hasAVX512 ? 64 : target.has("avx") ? 32 : 16;
  target.vectorRegisters = isX86 && !hasAVX512 ? 16 : 32;
  target.hasMatrixUnit = hasAVX512 && target.has(matrixUnitFeature) && target.has("amx-int8");
  if (target.cacheBytes == 0)
    target.cacheBytes = target.hasMatrixUnit           ? 2 << 20
                        : target.vectorRegisters == 32 ? 1 << 20
                                                       : 512 << 10;
  // Some cores share a large cache with their neighbours.
  target.cacheBytes = std::clamp<int64_t>(target.cacheBytes, 256 << 10, 2 << 20);
  return target;
}

std::unique_ptr<llvm::TargetMachine> Target::createMachine() const {
  return std::unique_ptr<llvm::TargetMachine>(findLLVMTarget(triple).createTargetMachine(
      llvm::Triple(triple), cpu, features, llvm::TargetOptions(), llvm::Reloc::PIC_));
}

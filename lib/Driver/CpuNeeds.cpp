#include "CpuNeeds.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace rushlight;

/// Only instruction sets that compilers choose by themselves matter.
static bool isGenerated(llvm::StringRef feature) {
  return llvm::any_of(std::array{"avx", "sse", "ssse", "fma", "f16c", "bmi", "lzcnt", "movbe",
                                 "xop", "tbm", "gfni", "egpr", "sve", "bf16", "fullfp16"},
                      [&](const char *prefix) { return feature.starts_with(prefix); });
}

CpuNeeds rushlight::getNeeds(const codegen::Target &target) {
  CpuNeeds needs{llvm::Triple::getArchTypeName(llvm::Triple(target.triple).getArch()).str()};
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine();
  for (const llvm::SubtargetFeatureKV &feature :
       machine->getMCSubtargetInfo()->getEnabledProcessorFeatures())
    if (isGenerated(feature.Key))
      needs.features.emplace_back(feature.Key);
  return needs;
}

std::string rushlight::findShortfall(const CpuNeeds &needs) {
  llvm::Triple here(llvm::sys::getProcessTriple());
  if (needs.architecture != llvm::Triple::getArchTypeName(here.getArch()))
    return "has another architecture";
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  std::vector<std::string> missing;
  for (const std::string &feature : needs.features)
    if (host.contains(feature) && !host[feature])
      missing.push_back(feature);
  return missing.empty() ? "" : "lacks " + join(missing, ", ");
}

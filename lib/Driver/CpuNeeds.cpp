#include "CpuNeeds.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"

using namespace rushlight;

CpuNeeds rushlight::getNeeds(const codegen::Target &target) {
  CpuNeeds needs{llvm::Triple::getArchTypeName(llvm::Triple(target.triple).getArch()).str()};
  std::unique_ptr<llvm::TargetMachine> machine = target.createMachine();
  for (const llvm::SubtargetFeatureKV &feature :
       machine->getMCSubtargetInfo()->getEnabledProcessorFeatures())
    if (isCheckedFeature(needs.architecture, feature.Key))
      needs.features.emplace_back(feature.Key);
  return needs;
}

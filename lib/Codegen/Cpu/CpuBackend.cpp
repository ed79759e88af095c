#include "rushlight/Codegen/Cpu/CpuBackend.h"

#include "Passes.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Runtime/Memory.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Wording.h"

#include "llvm/TargetParser/Triple.h"

using namespace rushlight;
using namespace rushlight::codegen;

static constexpr core::Limits cpuLimits = {
    // Columns go in the lanes of vectors, which a matrix times a vector would leave empty.
    .narrowMatmuls = {.maxColumns = 4, .maxBatchedColumns = 1, .minRows = 17},
    // A loop kernel gives a thread one row, or 64 neighbouring columns, at a time.
    .splitReductions = {.minElements = 1 << 17,
                        .maxRowResults = 3,
                        .maxColumnResults = 3 * 64,
                        .maxColumnLength = 1024,
                        .maxShortRow = 128,
                        .rowPartLength = 1 << 14,
                        .columnPartLength = 256,
                        .minRowPartLength = 1 << 10,
                        .minColumnPartLength = 16},
    .fusion = {.maxKernelOps = 160,
               .minPagedRowElements = 16,
               .maxRecomputedSteps = 10,
               .minRecomputedElements = 1 << 16,
               .minRecomputedGrowth = 16},
    .alignment = bufferAlignment};

namespace {
class CpuBackend final : public Backend {
public:
  explicit CpuBackend(const std::string &cpu) : target(Target::get(cpu)) {}

  std::string getFingerprint() const override {
    return format("{} {} {} {}", target.triple, target.cpu, target.features, target.cacheBytes);
  }

  void requireRunnable() const override {
    if (std::string shortfall = findShortfall(listFeatures()); !shortfall.empty())
      fail("code for the CPU '{}' cannot run on this machine, which {}; use {}", target.cpu,
           shortfall, spellOption("--cpu=host", "cpu=\"host\""));
  }

  core::Limits getLimits() const override { return cpuLimits; }

  Pass createLoweringPass() const override {
    return createLowerConvolutionsPass(cpuLimits, target);
  }
  Pass createPackingPass() const override { return createPackWeightsPass(target); }
  Pass createSplittingPass() const override { return createSplitKeysPass(target); }
  Pass createEmissionPass(bool optimize) const override {
    return createEmitLoopsPass(target, optimize);
  }
  Pass createLLVMLoweringPass() const override { return createLowerToLLVMPass(); }

  std::string link(mlir::ModuleOp program) const override {
    return generateMachineCode(program, target);
  }
  std::string listLLVM(mlir::ModuleOp program) const override {
    return listMachineCode(program, target, /*asAssembly=*/false);
  }
  std::string listAssembly(mlir::ModuleOp program) const override {
    return listMachineCode(program, target, /*asAssembly=*/true);
  }

  Requirements getRequirements(mlir::ModuleOp program) const override {
    Requirements needs = listFeatures();
    auto usesMatrixUnit = [](mlir::ModuleOp kernel) { return kernel->hasAttr(matrixUnitAttrName); };
    if (llvm::none_of(program.getOps<mlir::ModuleOp>(), usesMatrixUnit))
      std::erase_if(needs.features, [](auto &feature) { return feature.starts_with("amx-"); });
    return needs;
  }

private:
  Requirements listFeatures() const {
    Requirements needs{llvm::Triple::getArchTypeName(llvm::Triple(target.triple).getArch()).str()};
    for (const std::string &feature : target.allFeatures)
      if (isCheckedFeature(needs.architecture, feature))
        needs.features.push_back(feature);
    return needs;
  }

  Target target;
};
} // namespace

std::unique_ptr<Backend> codegen::createCpuBackend(const std::string &cpu) {
  return std::make_unique<CpuBackend>(cpu);
}

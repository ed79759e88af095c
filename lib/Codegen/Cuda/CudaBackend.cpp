#include "rushlight/Codegen/Cuda/CudaBackend.h"

#include "Common/LowerToLLVM.h"
#include "Convolution/Templates.h"
#include "Matmul/Templates.h"
#include "Passes.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Runtime/Cuda/Kernel.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;

static constexpr core::Limits gpuLimits = {
    // A loop kernel gives a block one row, or a few hundred bytes of neighbouring columns.
    .splitReductions = {.minElements = 1 << 19,
                        .maxRowResults = 64,
                        .maxColumnResults = 256,
                        .maxColumnLength = 1024,
                        .maxShortRow = 8,
                        .rowPartLength = 1 << 13,
                        .columnPartLength = 256,
                        .minRowPartLength = 1 << 10,
                        .minColumnPartLength = 16},
    .fusion = {.maxKernelOps = 160,
               .minPagedRowElements = 16,
               .maxRecomputedSteps = 10,
               .minRecomputedElements = 1 << 16,
               .minRecomputedGrowth = 16},
    .alignment = cuda::allocationAlignment,
    .siblings = {.maxCount = 32,
                 .maxArguments =
                     cuda::maxParameterWords - sizeof(cuda::ParameterHeader) / sizeof(int64_t),
                 .maxResultBytes = 128 << 20,
                 .maxDistance = 256}};

static Backend::Pass createIdlePass() {
  return core::makePass("rushlight-idle", "Do nothing", [](mlir::ModuleOp) {});
}

namespace {
class CudaBackend final : public Backend {
public:
  explicit CudaBackend(Gpu gpu) : gpu(std::move(gpu)) {}

  std::string getFingerprint() const override {
    return format("nvptx64 {} {}", gpu.name, gpu.allowsTf32);
  }

  /// Only the runtime knows the driver, so it checks the requirements.
  void requireRunnable() const override {}

  core::Limits getLimits() const override { return gpuLimits; }

  Pass createLoweringPass() const override { return createLowerConvolutionsPass(gpuLimits); }
  Pass createPackingPass() const override { return createPackWeightsPass(); }
  Pass createSplittingPass() const override { return createIdlePass(); }
  Pass createEmissionPass(bool optimize) const override {
    return createEmitKernelsPass(gpu, optimize);
  }
  Pass createLLVMLoweringPass() const override { return createLowerToLLVMPass(nullptr); }

  std::string link(mlir::ModuleOp program) const override { return generatePtx(program, gpu); }
  std::string listLLVM(mlir::ModuleOp program) const override {
    return ptx::listLLVM(program, gpu);
  }
  std::string listAssembly(mlir::ModuleOp program) const override { return link(program); }

  Requirements getRequirements(mlir::ModuleOp) const override { return {"nvptx64", {gpu.name}}; }

private:
  Gpu gpu;
};
} // namespace

std::unique_ptr<Backend> codegen::createCudaBackend(const std::string &gpu, bool allowsTf32) {
  return std::make_unique<CudaBackend>(Gpu::get(gpu, allowsTf32));
}

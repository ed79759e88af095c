#include "Attention/Attention.h"
#include "Convolution/Templates.h"
#include "Loop/Loops.h"
#include "Matmul/Templates.h"
#include "Passes.h"
#include "Templates.h"
#include "rushlight/Codegen/Backend.h"
#include "rushlight/Core/PassSupport.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

/// A kernel goes to the first of its form that takes it.
static constexpr std::pair<KernelForm, TunedTemplate> tunedTemplates[] = {
    {KernelForm::Attention, emitAttention},
    {KernelForm::Loop, emitScanKernel},
    {KernelForm::Loop, emitScatterKernel},
    {KernelForm::Loop, emitReductionKernel},
    {KernelForm::Loop, emitTransposeKernel},
    {KernelForm::Loop, emitElementwiseKernel},
    {KernelForm::Matmul, emitMatmulKernel},
    {KernelForm::Pack, emitPackKernel},
    {KernelForm::Convolution, emitConvolutionKernel},
};

static void emitSteps(CudaEmitter &emitter, bool optimize) {
  for (auto [form, emit] : tunedTemplates)
    if (optimize && form == emitter.kernel.getForm() && emit(emitter))
      return;
  emitPlainKernel(emitter);
}

static void emitKernels(mlir::ModuleOp program, const Gpu &gpu, bool optimize) {
  llvm::StringMap<llvm::SmallVector<LaunchOp>> launches;
  program.walk([&](LaunchOp launch) { launches[launch.getKernel()].push_back(launch); });
  program->setAttr(targetAttrName, mlir::StringAttr::get(program.getContext(), gpu.name));
  for (KernelOp kernel : llvm::make_early_inc_range(program.getOps<KernelOp>())) {
    if (auto own = launches.find(kernel.getSymName()); own != launches.end()) {
      CudaEmitter emitter(kernel, own->second, gpu);
      emitSteps(emitter, optimize);
      emitter.finish();
    }
    kernel.erase();
  }
}

std::unique_ptr<mlir::Pass> ptx::createEmitKernelsPass(const Gpu &gpu, bool optimize) {
  return makePass(
      "rushlight-emit-gpu-kernels", "Turn each kernel into the steps that a GPU runs",
      [=](mlir::ModuleOp module) { emitKernels(module, gpu, optimize); },
      [](mlir::DialectRegistry &registry) {
        registry.insert<mlir::LLVM::LLVMDialect, mlir::scf::SCFDialect, mlir::math::MathDialect,
                        mlir::arith::ArithDialect, mlir::vector::VectorDialect>();
      });
}

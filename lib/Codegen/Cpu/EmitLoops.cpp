#include "BriefKernels.h"
#include "Convolution/ConvolutionKernel.h"
#include "Convolution/Winograd.h"
#include "Fourier/FourierKernel.h"
#include "KernelEmitter.h"
#include "Ordered/Ordered.h"
#include "Passes.h"
#include "Quantized/Templates.h"
#include "ShareFunctions.h"
#include "rushlight/Codegen/Backend.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Runtime/Cpu/Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

static Workload emitTemplate(KernelEmitter &emitter, bool optimize) {
  if (std::optional<CodeLayout> layout = CodeLayout::of(emitter.kernel))
    return emitter.kernel.getForm() == KernelForm::Pack ? emitCodePackKernel(emitter, *layout)
                                                        : emitByteMatmulKernel(emitter, *layout);
  switch (emitter.kernel.getForm()) {
  case KernelForm::Matmul:
    return emitMatmulKernel(emitter, optimize);
  case KernelForm::Pack:
    if (std::optional<WinogradLayout> layout = WinogradLayout::of(emitter.kernel))
      return emitWinogradWeights(emitter, *layout);
    return emitPackKernel(emitter);
  case KernelForm::Convolution:
    return emitConvolutionKernel(emitter);
  case KernelForm::Attention:
    return emitAttentionKernel(emitter);
  case KernelForm::Sort:
    return emitSortKernel(emitter);
  case KernelForm::Fourier:
    return emitFourierKernel(emitter);
  default:
    for (auto emit : {emitScanKernel, emitScatterKernel})
      if (std::optional<Workload> workload = emit(emitter))
        return *workload;
    return emitLoopKernel(emitter);
  }
}

static void emitLoops(mlir::ModuleOp program, const Target &target, bool optimize) {
  program->setAttr(targetAttrName, mlir::StringAttr::get(program.getContext(), target.name));
  llvm::StringMap<SymInt> cycles;
  for (KernelOp kernel : llvm::make_early_inc_range(program.getOps<KernelOp>())) {
    mlir::OpBuilder builder(kernel);
    auto module = mlir::ModuleOp::create(builder, kernel.getLoc(), kernel.getSymName());
    KernelEmitter emitter(kernel, module, target);
    Workload workload = emitTemplate(emitter, optimize);
    std::array<SymInt, CpuConfiguration::Size> configuration;
    configuration[CpuConfiguration::Cycles] = workload.cycles;
    configuration[CpuConfiguration::SetupCycles] = workload.setupCycles;
    configuration[CpuConfiguration::ScratchBytes] = emitter.getScratchBytes();
    module->setAttr(itemsAttrName, SizeAttr::get(module.getContext(), workload.items));
    module->setAttr(configurationAttrName, SizesAttr::get(module.getContext(), configuration));
    cycles[kernel.getSymName()] = workload.cycles;
    if (!optimize && kernel.getForm() == KernelForm::Loop)
      module->setAttr(skipsOptimizationAttrName, builder.getUnitAttr());
    kernel.erase();
  }
  llvm::StringSet<> brief = findBriefKernels(program, cycles);
  llvm::SmallVector<mlir::ModuleOp> optimized;
  for (auto module : program.getOps<mlir::ModuleOp>()) {
    if (brief.contains(*module.getName()))
      module->setAttr(skipsOptimizationAttrName, mlir::UnitAttr::get(module.getContext()));
    if (!module->hasAttr(skipsOptimizationAttrName))
      optimized.push_back(module);
  }
  shareFunctions(optimized);
}

std::unique_ptr<mlir::Pass> codegen::createEmitLoopsPass(const Target &target, bool optimize) {
  return makePass(
      "rushlight-emit-loops", "Turn each kernel into vector loops",
      [=](mlir::ModuleOp module) { emitLoops(module, target, optimize); },
      [](mlir::DialectRegistry &registry) {
        registry.insert<mlir::arith::ArithDialect, mlir::LLVM::LLVMDialect, mlir::math::MathDialect,
                        mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
      });
}

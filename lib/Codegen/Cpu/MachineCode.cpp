/// From the LLVM dialect to a shared library.
#include "Common/LLVMTools.h"
#include "HalfConversions.h"
#include "IntegerConversions.h"
#include "Link.h"
#include "Passes.h"
#include "rushlight/Codegen/Cpu/CpuBackend.h"
#include "rushlight/Support/Error.h"

#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"

using namespace rushlight;
using namespace rushlight::codegen;

/// The loops are already vectorised and tiled, so the rest of -O2 only costs time.
static constexpr llvm::StringLiteral optimizations =
    "function(simplifycfg,early-cse,instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "early-cse,simplifycfg)";

static MachineLoan borrowMachine(const Target &target) {
  return {target.name, [&] { return target.createMachine(); }};
}

/// Gives nothing on failure, as it runs on MLIR's threads and must not throw.
static std::unique_ptr<llvm::Module> translate(mlir::ModuleOp kernel, llvm::LLVMContext &context,
                                               const Target &target, llvm::TargetMachine &machine) {
  std::unique_ptr<llvm::Module> module = translateKernel(kernel, context, machine);
  if (!module)
    return {};
  bool lacksHalves =
      machine.getTargetTriple().isX86() && !machine.getMCSubtargetInfo()->checkFeatures("+f16c");
  for (llvm::Function &function : *module) {
    if (function.isDeclaration())
      continue;
    if (lacksHalves)
      expandHalfConversions(function);
    if (machine.getTargetTriple().isX86())
      useNativeTruncation(function, target.vectorBytes);
    function.setDoesNotThrow();
    // Some CPUs are tuned to split 512-bit vectors, which would spill the micro-kernel's tile.
    function.addFnAttr("prefer-vector-width", std::to_string(target.vectorBytes * 8));
    // Other kernels may call it, but nothing outside the library does.
    if (function.getName() != kernel.getName())
      function.setVisibility(llvm::GlobalValue::HiddenVisibility);
  }
  bool skipsOptimization = kernel->hasAttr(skipsOptimizationAttrName);
  if (!skipsOptimization)
    runPasses(*module, machine, optimizations);
  machine.setOptLevel(skipsOptimization ? llvm::CodeGenOptLevel::None
                                        : llvm::CodeGenOptLevel::Default);
  // FastISel gives up at most vector instructions, and is then the slower of the two.
  machine.setO0WantsFastISel(false);
  return module;
}

std::string codegen::listMachineCode(mlir::ModuleOp program, const Target &target,
                                     bool asAssembly) {
  MachineLoan machine = borrowMachine(target);
  llvm::LLVMContext context;
  // In one module, the labels of all kernels are unique.
  std::unique_ptr<llvm::Module> all =
      joinKernels(program, context, *machine, [&](mlir::ModuleOp kernel) {
        return translate(kernel, context, target, *machine);
      });
  machine->setOptLevel(llvm::CodeGenOptLevel::Default);
  if (asAssembly)
    return emitCode(*all, *machine, llvm::CodeGenFileType::AssemblyFile);
  for (llvm::Function &function : *all)
    if (!function.isDeclaration()) {
      function.addFnAttr("target-cpu", machine->getTargetCPU());
      function.addFnAttr("target-features", machine->getTargetFeatureString());
    }
  std::string text;
  llvm::raw_string_ostream(text) << *all;
  return text;
}

std::string codegen::generateMachineCode(mlir::ModuleOp program, const Target &target) {
  std::vector<std::string> objects =
      compileKernels(program, [&](mlir::ModuleOp kernel, llvm::LLVMContext &context) {
        MachineLoan machine = borrowMachine(target);
        auto module = translate(kernel, context, target, *machine);
        return module ? emitCode(*module, *machine, llvm::CodeGenFileType::ObjectFile) : "";
      });
  return objects.empty() ? std::string() : linkLibrary(objects, target.triple);
}

void codegen::registerTranslations(mlir::DialectRegistry &registry) {
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
}

/// From the LLVM dialect to PTX.
#include "Common/LLVMTools.h"
#include "Passes.h"
#include "rushlight/Support/Error.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;

static constexpr llvm::StringLiteral triple = "nvptx64-nvidia-cuda";

/// A thread has no vector unit, so only loads and stores stay vectors. The templates unroll their
/// own loops, and the driver optimises again.
static constexpr llvm::StringLiteral optimizations =
    "function(scalarizer,simplifycfg,early-cse,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),early-cse,simplifycfg,adce)";

/// By default LLVM neither contracts nor approximates, and marks each rounding so that the driver
/// does not either.
static MachineLoan borrowMachine(const Gpu &gpu, const llvm::Target &target) {
  return {gpu.name, [&] {
            return std::unique_ptr<llvm::TargetMachine>(
                target.createTargetMachine(llvm::Triple(triple), gpu.name, "+ptx80",
                                           llvm::TargetOptions(), llvm::Reloc::PIC_));
          }};
}

static std::unique_ptr<llvm::Module> translate(mlir::ModuleOp kernel, llvm::LLVMContext &context,
                                               llvm::TargetMachine &machine) {
  std::unique_ptr<llvm::Module> module = translateKernel(kernel, context, machine);
  if (!module)
    return {};
  // Inline PTX may need its whole warp, so no branch may be threaded through it.
  for (llvm::Function &function : *module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
        call->setConvergent();
  runPasses(*module, machine, optimizations);
  return module;
}

std::string ptx::generatePtx(mlir::ModuleOp program, const Gpu &gpu) {
  const llvm::Target &target = findLLVMTarget(triple.str());
  auto compile = [&](mlir::ModuleOp kernel, llvm::LLVMContext &context) {
    MachineLoan machine = borrowMachine(gpu, target);
    auto module = translate(kernel, context, *machine);
    return module ? emitCode(*module, *machine, llvm::CodeGenFileType::AssemblyFile) : "";
  };
  constexpr llvm::StringLiteral endOfHeader = ".address_size 64\n";
  std::string text = format(".version 8.0\n.target {}\n{}", gpu.name, endOfHeader.data());
  // Each kernel has names of its own, and labels belong to their entry.
  for (const std::string &code : compileKernels(program, compile)) {
    size_t start = code.find(endOfHeader);
    RUSHLIGHT_ASSERT(start != std::string::npos);
    text.append(code, start + endOfHeader.size());
  }
  return text;
}

std::string ptx::listLLVM(mlir::ModuleOp program, const Gpu &gpu) {
  MachineLoan machine = borrowMachine(gpu, findLLVMTarget(triple.str()));
  llvm::LLVMContext context;
  auto all = joinKernels(program, context, *machine, [&](mlir::ModuleOp kernel) {
    return translate(kernel, context, *machine);
  });
  std::string text;
  llvm::raw_string_ostream(text) << *all;
  return text;
}

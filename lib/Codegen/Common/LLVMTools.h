/// What the back ends ask of LLVM, once their kernels are in the LLVM dialect.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Target/TargetMachine.h"

namespace rushlight::codegen {

/// Throws Error if LLVM was built without it.
const llvm::Target &findLLVMTarget(const std::string &triple);

/// Lends a target machine. Setting one up takes as long as compiling a small kernel, so they are
/// kept, by a name that no other target has.
class MachineLoan {
public:
  MachineLoan(std::string name, llvm::function_ref<std::unique_ptr<llvm::TargetMachine>()> create);
  ~MachineLoan();
  llvm::TargetMachine *operator->() const { return machine.get(); }
  llvm::TargetMachine &operator*() const { return *machine; }

private:
  std::string name;
  std::unique_ptr<llvm::TargetMachine> machine;
};

/// These run on MLIR's threads and must not throw, so they give nothing on failure.
std::unique_ptr<llvm::Module> translateKernel(mlir::ModuleOp kernel, llvm::LLVMContext &context,
                                              llvm::TargetMachine &machine);
void runPasses(llvm::Module &module, llvm::TargetMachine &machine, llvm::StringRef pipeline);
std::string emitCode(llvm::Module &module, llvm::TargetMachine &machine,
                     llvm::CodeGenFileType fileType);

/// The code that `compile` gives for each kernel of a program. It is called in parallel.
std::vector<std::string>
compileKernels(mlir::ModuleOp program,
               llvm::function_ref<std::string(mlir::ModuleOp, llvm::LLVMContext &)> compile);

/// One module with all that `translate` makes of the kernels.
std::unique_ptr<llvm::Module>
joinKernels(mlir::ModuleOp program, llvm::LLVMContext &context, llvm::TargetMachine &machine,
            llvm::function_ref<std::unique_ptr<llvm::Module>(mlir::ModuleOp)> translate);

} // namespace rushlight::codegen

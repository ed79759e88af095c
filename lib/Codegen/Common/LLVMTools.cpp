#include "LLVMTools.h"

#include "rushlight/Support/Error.h"

#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

#include <map>
#include <mutex>

using namespace rushlight;
using namespace rushlight::codegen;

const llvm::Target &codegen::findLLVMTarget(const std::string &triple) {
  [[maybe_unused]] static bool isInitialized = [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    return true;
  }();
  std::string error;
  const llvm::Target *backend = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  if (!backend)
    fail("this build of LLVM cannot generate code for {}: {}", triple, error);
  return *backend;
}

static std::mutex idleMachinesMutex;

/// Never destroyed, as LLVM's own globals may go first.
static auto &getIdleMachines() {
  static auto &machines = *new std::multimap<std::string, std::unique_ptr<llvm::TargetMachine>>;
  return machines;
}

MachineLoan::MachineLoan(std::string name,
                         llvm::function_ref<std::unique_ptr<llvm::TargetMachine>()> create)
    : name(std::move(name)) {
  std::lock_guard lock(idleMachinesMutex);
  auto idle = getIdleMachines().extract(this->name);
  machine = idle ? std::move(idle.mapped()) : create();
}

MachineLoan::~MachineLoan() {
  std::lock_guard lock(idleMachinesMutex);
  getIdleMachines().emplace(name, std::move(machine));
}

static void setTarget(llvm::Module &module, llvm::TargetMachine &machine) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
}

std::unique_ptr<llvm::Module> codegen::translateKernel(mlir::ModuleOp kernel,
                                                       llvm::LLVMContext &context,
                                                       llvm::TargetMachine &machine) {
  std::unique_ptr<llvm::Module> module = mlir::translateModuleToLLVMIR(kernel, context);
  if (module)
    setTarget(*module, machine);
  return module;
}

void codegen::runPasses(llvm::Module &module, llvm::TargetMachine &machine,
                        llvm::StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

std::string codegen::emitCode(llvm::Module &module, llvm::TargetMachine &machine,
                              llvm::CodeGenFileType fileType) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, fileType))
    return {};
  passes.run(module);
  return std::string(code);
}

std::vector<std::string> codegen::compileKernels(
    mlir::ModuleOp program,
    llvm::function_ref<std::string(mlir::ModuleOp, llvm::LLVMContext &)> compile) {
  auto kernels = llvm::to_vector(program.getOps<mlir::ModuleOp>());
  std::vector<std::string> outputs(kernels.size());
  mlir::parallelFor(program.getContext(), 0, kernels.size(), [&](size_t number) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(true);
    outputs[number] = compile(kernels[number], context);
  });
  RUSHLIGHT_ASSERT(!llvm::is_contained(outputs, ""));
  return outputs;
}

std::unique_ptr<llvm::Module>
codegen::joinKernels(mlir::ModuleOp program, llvm::LLVMContext &context,
                     llvm::TargetMachine &machine,
                     llvm::function_ref<std::unique_ptr<llvm::Module>(mlir::ModuleOp)> translate) {
  auto all = std::make_unique<llvm::Module>("kernels", context);
  setTarget(*all, machine);
  for (auto kernel : program.getOps<mlir::ModuleOp>()) {
    auto module = translate(kernel);
    RUSHLIGHT_ASSERT(module && !llvm::Linker::linkModules(*all, std::move(module)));
  }
  return all;
}

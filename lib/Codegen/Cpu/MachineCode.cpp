/// From the LLVM dialect to a shared library.
#include "HalfConversions.h"
#include "IntegerConversions.h"
#include "Link.h"
#include "Passes.h"
#include "rushlight/Codegen/Cpu/CpuBackend.h"
#include "rushlight/Support/Error.h"

#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

#include <map>
#include <mutex>

using namespace rushlight;
using namespace rushlight::codegen;

/// The loops are already vectorised and tiled, so the rest of -O2 only costs time.
static constexpr llvm::StringLiteral optimizations =
    "function(simplifycfg,early-cse,instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "early-cse,simplifycfg)";

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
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
  llvm::cantFail(builder.parsePassPipeline(passes, optimizations));
  passes.run(module, modules);
}

namespace {
/// Lends a target machine. Setting one up takes as long as compiling a small kernel, so they are
/// kept.
class MachineLoan {
public:
  explicit MachineLoan(const Target &target) : name(target.name) {
    std::lock_guard lock(mutex);
    auto idle = getIdleMachines().extract(name);
    machine = idle ? std::move(idle.mapped()) : target.createMachine();
  }
  ~MachineLoan() {
    std::lock_guard lock(mutex);
    getIdleMachines().emplace(name, std::move(machine));
  }
  llvm::TargetMachine *operator->() const { return machine.get(); }
  llvm::TargetMachine &operator*() const { return *machine; }

private:
  using Machines = std::multimap<std::string, std::unique_ptr<llvm::TargetMachine>>;
  /// Never destroyed, as LLVM's own globals may go first.
  static Machines &getIdleMachines() {
    static auto &machines = *new Machines;
    return machines;
  }
  static inline std::mutex mutex;
  std::string name;
  std::unique_ptr<llvm::TargetMachine> machine;
};
} // namespace

/// These two give nothing on failure, as they run on MLIR's threads and must not throw.
static std::unique_ptr<llvm::Module> translate(mlir::ModuleOp kernel, llvm::LLVMContext &context,
                                               const Target &target, llvm::TargetMachine &machine) {
  std::unique_ptr<llvm::Module> module = mlir::translateModuleToLLVMIR(kernel, context);
  if (!module)
    return {};
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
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
    if (function.getName() != kernel.getName())
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  bool skipsOptimization = kernel->hasAttr(skipsOptimizationAttrName);
  if (!skipsOptimization)
    optimize(*module, machine);
  machine.setOptLevel(skipsOptimization ? llvm::CodeGenOptLevel::None
                                        : llvm::CodeGenOptLevel::Default);
  // FastISel gives up at most vector instructions, and is then the slower of the two.
  machine.setO0WantsFastISel(false);
  return module;
}

static std::string emit(llvm::Module &module, llvm::TargetMachine &machine,
                        llvm::CodeGenFileType fileType) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, fileType))
    return {};
  passes.run(module);
  return std::string(code);
}

static std::vector<std::string> compileKernels(mlir::ModuleOp program, const Target &target) {
  auto kernels = llvm::to_vector(program.getOps<mlir::ModuleOp>());
  std::vector<std::string> outputs(kernels.size());
  mlir::parallelFor(program.getContext(), 0, kernels.size(), [&](size_t number) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(true);
    MachineLoan machine(target);
    if (auto module = translate(kernels[number], context, target, *machine))
      outputs[number] = emit(*module, *machine, llvm::CodeGenFileType::ObjectFile);
  });
  RUSHLIGHT_ASSERT(!llvm::is_contained(outputs, ""));
  return outputs;
}

std::string codegen::listMachineCode(mlir::ModuleOp program, const Target &target,
                                     bool asAssembly) {
  MachineLoan machine(target);
  llvm::LLVMContext context;
  // In one module, the labels of all kernels are unique.
  llvm::Module all("kernels", context);
  all.setTargetTriple(machine->getTargetTriple());
  all.setDataLayout(machine->createDataLayout());
  for (auto kernel : program.getOps<mlir::ModuleOp>()) {
    auto module = translate(kernel, context, target, *machine);
    RUSHLIGHT_ASSERT(module && !llvm::Linker::linkModules(all, std::move(module)));
  }
  machine->setOptLevel(llvm::CodeGenOptLevel::Default);
  if (asAssembly)
    return emit(all, *machine, llvm::CodeGenFileType::AssemblyFile);
  for (llvm::Function &function : all)
    if (!function.isDeclaration()) {
      function.addFnAttr("target-cpu", machine->getTargetCPU());
      function.addFnAttr("target-features", machine->getTargetFeatureString());
    }
  std::string text;
  llvm::raw_string_ostream(text) << all;
  return text;
}

std::string codegen::generateMachineCode(mlir::ModuleOp program, const Target &target) {
  std::vector<std::string> objects = compileKernels(program, target);
  return objects.empty() ? std::string() : linkLibrary(objects, target.triple);
}

void codegen::registerTranslations(mlir::DialectRegistry &registry) {
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
}

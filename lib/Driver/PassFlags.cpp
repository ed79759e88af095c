/// The passes as flags of rushlight-opt.
#include "rushlight/Codegen/Cpu/CpuBackend.h"
#include "rushlight/Codegen/Cuda/CudaBackend.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

namespace {
enum class Activations { Exact, Int8 };

struct Flags : mlir::PassPipelineOptions<Flags> {
  static llvm::cl::ValuesClass getPhases() {
    return llvm::cl::values(clEnumValN(Phase::Torch, "torch", "the program as read"),
                            clEnumValN(Phase::Core, "core", "traced primitives"),
                            clEnumValN(Phase::Optimized, "optimized", "before fusion"),
                            clEnumValN(Phase::Kernels, "kernels", "kernels and launches"),
                            clEnumValN(Phase::Plan, "plan", "with memory planned"),
                            clEnumValN(Phase::Loops, "loops", "vector loops"),
                            clEnumValN(Phase::LLVM, "llvm", "the LLVM dialect"));
  }

  Option<Phase> from{*this, "from", llvm::cl::init(Phase::Torch), getPhases()};
  Option<Phase> to{*this, "to", llvm::cl::init(Phase::LLVM), getPhases()};
  Option<std::string> cpu{*this, "cpu", llvm::cl::init("host")};
  Option<std::string> gpu{*this, "gpu"};
  Option<bool> allowsTf32{*this, "tf32"};
  Option<bool> optimize{*this, "optimize", llvm::cl::init(true)};
  Option<Activations> activations{
      *this, "activations", llvm::cl::init(Activations::Exact),
      llvm::cl::values(clEnumValN(Activations::Exact, "exact", "as the program has them"),
                       clEnumValN(Activations::Int8, "int8", "rounded beside quantised weights"))};
  Option<int> rank{*this, "rank", llvm::cl::init(0)}, ranks{*this, "ranks", llvm::cl::init(1)};
  ListOption<std::string> functions{*this, "function"};
};
} // namespace

static void addPipeline(mlir::OpPassManager &passes, const Flags &flags) {
  std::vector<std::string> functions(flags.functions.begin(), flags.functions.end());
  try {
    Placement placement{flags.rank, flags.ranks};
    if (placement.rank < 0 || placement.rank >= placement.rankCount)
      fail("rank must be from 0 to ranks - 1");
    buildPipeline(passes,
                  {{functions},
                   flags.gpu.empty() ? createCpuBackend(flags.cpu)
                                     : createCudaBackend(flags.gpu, flags.allowsTf32),
                   flags.optimize,
                   flags.activations == Activations::Int8,
                   placement},
                  flags.from, flags.to);
  } catch (const Error &error) {
    // MLIR gives the builder of a pipeline no way to fail.
    passes.addPass(makePass("rushlight-fail", "", [=](mlir::ModuleOp) { throw Error(error); }));
  }
}

/// Prints in place of the module, which it leaves empty.
static void registerPrinter(llvm::StringLiteral name, llvm::StringLiteral description,
                            std::string (*print)(mlir::ModuleOp)) {
  mlir::registerPass([=] {
    return makePass(name, description, [=](mlir::ModuleOp module) {
      llvm::outs() << print(module);
      module.getBody()->clear();
    });
  });
}

static std::string listAssembly(mlir::ModuleOp program) {
  auto target = program->getAttrOfType<mlir::StringAttr>(targetAttrName);
  if (!target)
    fail("the kernels have not been emitted for a target");
  if (target.getValue().starts_with("sm_"))
    return createCudaBackend(target.str(), /*allowsTf32=*/false)->listAssembly(program);
  return createCpuBackend(target.str())->listAssembly(program);
}

void rushlight::registerPasses() {
  mlir::PassPipelineRegistration<Flags>(
      "rushlight-pipeline", "Take a program from one phase to a later one", addPipeline);
  exporter::registerPipelines();
  mlir::registerPass([] { return createTracePass(); });
  mlir::registerPass([] { return createPlacePass(); });
  for (auto create : {createRequireGuardsPass, createPruneControlPass, createDropDeadOpsPass,
                      createNoteUsagePass, createGroupMatmulsPass, createIntegerProductsPass,
                      createExpandConvolutionsPass, createAvoidConcatenationsPass, createNarrowPass,
                      createFillBordersPass, createInsertCopiesPass, createMergeAxesPass,
                      createShareKernelsPass, createGatherQuantizedPass})
    mlir::registerPass(create);
  mlir::registerPass([] { return createRecognizeQuantizedPass(); });
  mlir::registerPass([] { return createHoistWeightsPass(); });

  // Alone, a pass works for this machine.
  std::shared_ptr<const Backend> host = createCpuBackend("host");
  Limits limits = host->getLimits();
  for (auto create : {createSimplifyPass, createSimplifyQuantizationPass, createSplitReductionsPass,
                      createUnjoinWeightsPass})
    mlir::registerPass([=] { return create(limits); });
  for (auto create : {createFusePass, createPlanMemoryPass})
    mlir::registerPass([=] { return create(limits, true); });
  mlir::registerPass([=] { return host->createLoweringPass(); });
  mlir::registerPass([=] { return host->createPackingPass(); });
  mlir::registerPass([=] { return host->createSplittingPass(); });
  mlir::registerPass([=] { return host->createEmissionPass(/*optimize=*/true); });
  mlir::registerPass([=] { return host->createLLVMLoweringPass(); });

  registerPrinter("rushlight-print-plan", "Print the bytecode, once loops are emitted",
                  [](mlir::ModuleOp module) { return toString(buildPlan(module)); });
  registerPrinter("rushlight-print-schedules",
                  "Print how each matmul and attention runs, once loops are emitted",
                  printSchedules);
  registerPrinter("rushlight-print-assembly", "Print the assembly, once kernels are lowered",
                  listAssembly);
}

/// The passes as flags of rushlight-opt.
#include "rushlight/Codegen/Passes.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

namespace {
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
  Option<bool> optimize{*this, "optimize", llvm::cl::init(true)};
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
    buildPipeline(passes, {{functions}, Target::get(flags.cpu), flags.optimize, placement},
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

void rushlight::registerPasses() {
  mlir::PassPipelineRegistration<Flags>(
      "rushlight-pipeline", "Take a program from one phase to a later one", addPipeline);
  exporter::registerPipelines();
  mlir::registerPass([] { return createTracePass(); });
  mlir::registerPass([] { return createPlacePass(); });
  for (auto create :
       {createRequireGuardsPass, createPruneControlPass, createSimplifyPass, createDropDeadOpsPass,
        createNoteUsagePass, createNarrowPass, createSplitReductionsPass, createFillBordersPass,
        createInsertCopiesPass, createMergeAxesPass, createShareKernelsPass, createLowerToLLVMPass})
    mlir::registerPass(create);
  for (auto create : {createHoistWeightsPass, createFusePass, createPlanMemoryPass})
    mlir::registerPass([=] { return create(true); });
  mlir::registerPass([] { return createPackWeightsPass(Target::get("host")); });
  mlir::registerPass([] { return createEmitLoopsPass(Target::get("host")); });

  registerPrinter("rushlight-print-plan", "Print the bytecode, once loops are emitted",
                  [](mlir::ModuleOp module) { return toString(buildPlan(module)); });
  registerPrinter("rushlight-print-schedules",
                  "Print how each matmul and attention runs, once loops are emitted",
                  printSchedules);
  registerPrinter("rushlight-print-assembly", "Print the assembly, once kernels are lowered",
                  generateAssembly);
}

#include "Schedules.h"

#include "Common/ScheduleNotes.h"
#include "rushlight/Codegen/Cpu/CpuBackend.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;

static Workload emitBranches(KernelEmitter &emitter, llvm::ArrayRef<ScheduleCase> cases) {
  SymBool condition = cases.front().condition;
  if (cases.size() == 1) {
    RUSHLIGHT_ASSERT(condition.isTrue());
    return cases.front().emit();
  }
  // Only one side runs, so both lay out their scratch memory from the same place.
  SymInt scratchBefore = emitter.getScratchBytes(), firstScratch;
  Workload first, rest;
  emitter.when(
      condition,
      [&] {
        first = cases.front().emit();
        firstScratch = emitter.getScratchBytes();
      },
      [&] {
        emitter.setScratchBytes(scratchBefore);
        rest = emitBranches(emitter, cases.drop_front());
      });
  emitter.setScratchBytes(where(condition, firstScratch, emitter.getScratchBytes()));
  return {where(condition, first.items, rest.items), where(condition, first.cycles, rest.cycles),
          where(condition, first.setupCycles, rest.setupCycles)};
}

Workload codegen::emitScheduleCases(KernelEmitter &emitter, llvm::ArrayRef<ScheduleCase> cases) {
  auto descriptions = llvm::map_to_vector(
      cases, [](const ScheduleCase &each) { return llvm::StringRef(each.description); });
  emitter.module->setAttr(schedulesAttrName, emitter.getStrArrayAttr(descriptions));
  return emitBranches(emitter, cases);
}

std::string codegen::printSchedules(mlir::ModuleOp program) {
  std::string text;
  for (auto kernel : program.getOps<mlir::ModuleOp>())
    if (auto schedules = kernel->getAttrOfType<mlir::ArrayAttr>(schedulesAttrName)) {
      text += format("{}\n", kernel.getName()->str());
      for (llvm::StringRef description : schedules.getAsValueRange<mlir::StringAttr>())
        text += format("  {}\n", description.str());
    }
  return text;
}

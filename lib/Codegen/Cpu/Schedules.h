/// Lets one kernel hold several schedules, of which each launch takes one by its sizes.
#pragma once

#include "KernelEmitter.h"

namespace rushlight::codegen {

struct ScheduleCase {
  /// In terms of the kernel's integers.
  SymBool condition;
  /// One line for `printSchedules`.
  std::string description;
  /// Emits the loops over the items, as a template does.
  std::function<Workload()> emit;
};

/// Emits a branch to the first case whose condition holds. That of the last must be true. The
/// workload and the scratch memory select in the same way, so the plan sees one ordinary kernel.
Workload emitScheduleCases(KernelEmitter &emitter, llvm::ArrayRef<ScheduleCase> cases);

} // namespace rushlight::codegen

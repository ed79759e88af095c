#pragma once

#include "Common/BodyEvaluator.h"
#include "rushlight/Codegen/Cpu/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::codegen {

/// What the plan needs to know about a kernel, in terms of its integers.
struct Workload {
  SymInt items;
  /// A rough estimate for all items, which decides how many threads are worth waking.
  SymInt cycles;
  /// What a run of items costs beyond them, which decides how finely they are dealt out.
  SymInt setupCycles;
};

/// Emits the function of one kernel, in the calling convention of Runtime/Cpu/Kernel.h. The
/// templates supply its loops.
class KernelEmitter : public BodyEvaluator {
public:
  /// Starts the function in `module`, with the kernel's arguments loaded.
  KernelEmitter(core::KernelOp kernel, mlir::ModuleOp module, const Target &target);

  mlir::ModuleOp module;
  const Target &target;
  /// The work items of this call of the kernel.
  SymInt begin, end;

  /// Memory that this thread has to itself.
  mlir::Value reserveScratch(SymInt bytes);
  SymInt getScratchBytes() const { return scratchBytes; }
  /// For code whose branches share their scratch memory.
  void setScratchBytes(SymInt bytes) { scratchBytes = bytes; }

  /// Whether this thread has last kept that block in scratch memory, in this launch. From now on
  /// it counts as kept.
  SymBool keepBlock(SymInt number);

  /// How many vectors a loop of `extent` should take at a time, to hide the latency of `body`.
  int64_t countInterleaved(mlir::Block &body, SymInt extent) const;
  /// Roughly the cycles that `body` takes for one vector.
  static int64_t estimateCycles(mlir::Block &body);

private:
  mlir::Value getInteger(size_t number) override;
  void reportFault(int64_t fault, mlir::Value value, const Lanes &lanes) override;

  mlir::Value arguments, scratch, notes;
  SymInt scratchBytes;
};

/// The templates. Each emits the loops over the items in [begin, end).
Workload emitLoopKernel(KernelEmitter &emitter);
Workload emitMatmulKernel(KernelEmitter &emitter, bool optimize);
Workload emitPackKernel(KernelEmitter &emitter);
Workload emitSortKernel(KernelEmitter &emitter);
Workload emitAttentionKernel(KernelEmitter &emitter);

} // namespace rushlight::codegen

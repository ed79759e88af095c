#pragma once

#include "Common/CodeBuilder.h"
#include "rushlight/Codegen/Cpu/Target.h"
#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::codegen {

/// A place in a kernel's iteration space, or a vector of places, with what is known there.
struct Point {
  std::unordered_map<SymInt, SymInt> coordinates;
  Lanes lanes;
  /// The emitted values for values of a body.
  llvm::DenseMap<mlir::Value, mlir::Value> values;

  /// This point with one more coordinate. The variable of an axis of extent 1 needs none.
  Point with(SymInt variable, SymInt coordinate) const;
  /// This point, spread along `variable` from `first`.
  Point along(SymInt variable, SymInt first, const Lanes &lanes) const;
};

/// What the plan needs to know about a kernel, in terms of its integers.
struct Workload {
  SymInt items;
  /// A rough estimate for all items, which decides how many threads are worth waking.
  SymInt cycles;
  /// What a run of items costs beyond them, which decides how finely they are dealt out.
  SymInt setupCycles;
};

/// The attributes of an emitted kernel's module, in terms of its integers: a SizeAttr for
/// `Launch::itemCount`, and a SizesAttr for `Launch::configuration`.
constexpr llvm::StringLiteral itemsAttrName = "core.items";
constexpr llvm::StringLiteral configurationAttrName = "core.configuration";

/// Emits the function of one kernel. The templates supply the loops, and it supplies the bodies.
class KernelEmitter : public CodeBuilder {
public:
  /// Starts the function in `module`, with the kernel's arguments loaded.
  KernelEmitter(core::KernelOp kernel, mlir::ModuleOp module, const Target &target);

  core::KernelOp kernel;
  mlir::ModuleOp module;
  const Target &target;
  /// The work items of this call of the kernel.
  SymInt begin, end;

  mlir::Block &getBody(size_t number) { return kernel.getBodies()[number].front(); }
  DType getYieldedType(size_t body) {
    return core::getTensorType(getBody(body).back().getOperand(0)).getDType();
  }
  mlir::Value getPointer(size_t number) { return pointers[number]; }

  /// Memory that this thread has to itself.
  mlir::Value reserveScratch(SymInt bytes);
  SymInt getScratchBytes() const { return scratchBytes; }
  /// For code whose branches share their scratch memory.
  void setScratchBytes(SymInt bytes) { scratchBytes = bytes; }

  /// Whether this thread has last kept that block in scratch memory, in this launch. From now on
  /// it counts as kept.
  SymBool keepBlock(SymInt number);

  /// Sets the coordinates of `variables` to those of item `number`, counted in row-major order.
  Point locate(SymInt number, llvm::ArrayRef<SymInt> variables, llvm::ArrayRef<SymInt> extents);
  SymInt place(SymInt expression, const Point &point);

  /// Emits a value of a body, unless `point` has it. Accumulations and products must be there.
  mlir::Value compute(mlir::Value value, Point &point);
  /// Emits a store or a guard.
  void execute(mlir::Operation *effect, Point &point);
  /// Emits all effects of a body, and returns what it yields, if anything.
  mlir::Value run(mlir::Block &body, Point &point);

  /// The distance between the lanes of a vector along `variable`, if it is the same for all.
  std::optional<SymInt> getStride(SymInt position, SymInt variable, int64_t width);
  /// How many accesses of `body` would be gathers or scatters in vectors along `variable`.
  int countScatteredAccesses(mlir::Block &body, SymInt variable, int64_t width);
  /// The widest power of two in [least, most] that keeps the most accesses of `body` contiguous: a
  /// reshape may split an axis finely.
  int64_t chooseWidth(mlir::Block &body, SymInt variable, int64_t most, int64_t least);
  /// How many vectors a loop of `extent` should take at a time, to hide the latency of `body`.
  int64_t countInterleaved(mlir::Block &body, SymInt extent) const;
  /// Roughly the cycles that `body` takes for one vector.
  static int64_t estimateCycles(mlir::Block &body);

  static bool isEffect(mlir::Operation *op) { return mlir::isa<core::StoreOp, core::GuardOp>(op); }
  /// The expression in a load, a store or a size; else 0.
  static SymInt getExpression(mlir::Operation *op);

private:
  mlir::Value getInteger(size_t number);
  mlir::Value getParameter(core::ParameterOp op);
  mlir::Value emitGuard(core::GuardOp op, Point &point);
  SymInt placeAccess(SymInt position, mlir::ValueRange indices, Point &point);

  mlir::Value arguments, scratch, notes;
  Values pointers;
  llvm::DenseMap<mlir::Value, mlir::Value> parameters;
  SymInt scratchBytes;
};

/// The templates. Each emits the loops over the items in [begin, end).
Workload emitLoopKernel(KernelEmitter &emitter);
Workload emitMatmulKernel(KernelEmitter &emitter, bool optimize);
Workload emitPackKernel(KernelEmitter &emitter);
Workload emitSortKernel(KernelEmitter &emitter);
Workload emitAttentionKernel(KernelEmitter &emitter);

} // namespace rushlight::codegen

#pragma once

#include "Common/BodyEvaluator.h"
#include "Cuda/Gpu.h"
#include "rushlight/Runtime/Cuda/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::codegen::ptx {

/// One grid of a kernel. All its SymInts are in terms of the kernel's integers.
struct Grid {
  /// For each sibling. A step without blocks is skipped.
  SymInt blocks;
  /// Of each block: a multiple of `warpSize`.
  int64_t threads;
  /// One line for `--rushlight-print-schedules`.
  std::string description;
  cuda::StepKind kind = cuda::StepKind::Kernel;
  /// If positive, so many blocks must fit one multiprocessor, which limits their registers.
  int64_t residentBlocks = 0;
  /// Where this holds, the kind is `KernelWithoutCublas`.
  SymBool yieldsToCublas = false;
};

/// The greatest power of two, up to 256, that provably divides `value`. `let` and `name` hide
/// divisors, so write `let(vector) * 8`, and not `let(vector * 8)`.
int64_t getPowerOfTwoDivisor(SymInt value);

/// Emits one kernel as steps, in the calling convention of Runtime/Cuda/Kernel.h. The code is that
/// of one thread, and a Point's lanes are the elements that this thread holds.
///
/// `load` and `store`, and so all accesses of bodies, differ from the CPU's:
/// - They take pointers to global and to shared memory, and move up to 16 bytes at once, as far as
///   `getAlignment` proves that safe.
/// - They honour `lanes.count` even if it is 0 or less, and even for a scalar; so do guards. A lane
///   that is not in use loads 0, though what a body makes of that is arbitrary.
///
/// Indices are i64 values, but are computed in 32 bits where their ranges allow. All arithmetic on
/// vectors becomes scalar, so pairs of halves need an intrinsic.
class CudaEmitter final : public BodyEvaluator {
public:
  CudaEmitter(core::KernelOp kernel, llvm::ArrayRef<core::LaunchOp> launches, const Gpu &gpu);

  const Gpu &gpu;

  //===--- What holds for all launches. These emit nothing ---===//

  /// In bytes, up to 16: that of one of the kernel's pointers, and that of a position from it.
  int64_t getAlignment(size_t pointer) const { return pointerAlignments[pointer]; }
  int64_t getAlignment(size_t pointer, DType dtype, SymInt position) const;
  /// The bits of a constant, if all launches agree on them.
  std::optional<int64_t> getKnownParameter(core::ParameterOp op) const;
  llvm::ArrayRef<core::LaunchOp> getLaunches() const { return launches; }

  //===--- Steps, which run in the order in which they are added ---===//

  /// Emits an entry, whose code comes from `emitThread`. No value or `let` outlasts its step.
  void addStep(const Grid &grid, llvm::function_ref<void()> emitThread);
  void addGemm(const cuda::Gemm<SymInt> &gemm);
  /// The steps that `addSteps` adds run only if `condition` holds, and only then is the workspace
  /// that it reserves allocated. It is not called if the condition is false.
  void onlyIf(SymBool condition, llvm::function_ref<void()> addSteps);
  /// Memory that the steps of a launch share, for each sibling. Returns its offset in bytes, which
  /// is a multiple of 256. It may be called within a step too.
  SymInt reserveWorkspace(SymInt bytes);

  /// Leaves the steps on a module before the kernel, with the attributes that `buildPlan` reads.
  void finish();

  //===--- Within a step ---===//

  SymInt block, thread;
  /// `thread` is `warp * warpSize + laneInWarp`.
  SymInt warp, laneInWarp;

  mlir::Value getWorkspace(SymInt offset);
  /// Uninitialised memory of this block, on a boundary of 128 bytes.
  mlir::Value reserveShared(int64_t bytes);

  /// Keeps the address space, and notes the alignment of the result.
  mlir::Value getAddress(mlir::Value pointer, DType dtype, SymInt position) override;
  /// 1 for a pointer that comes neither from this class nor from `getAddress`. An access is always
  /// taken to be aligned to its dtype.
  int64_t getAlignment(mlir::Value address) const;
  void assumeAligned(mlir::Value address, int64_t bytes) { alignments[address] = bytes; }

  /// `point`, with no lane in use unless `condition` holds.
  Point mask(Point point, SymBool condition);

  /// Between a vector and its elements. One element is a scalar.
  Values unpack(mlir::Value vector);
  mlir::Value pack(llvm::ArrayRef<mlir::Value> elements);

  /// Between SymBools and i1 values.
  mlir::Value test(SymBool condition);
  SymBool nameCondition(mlir::Value condition);
  /// What `then` gives if `condition` holds, and else `otherwise`.
  Values choose(SymBool condition, llvm::function_ref<Values()> then, const Values &otherwise);
  /// A while loop, which returns the values for which the i1 from `holds` was false.
  Values repeatWhile(const Values &initial, llvm::function_ref<mlir::Value(const Values &)> holds,
                     llvm::function_ref<Values(const Values &)> body);

  /// Barriers for the block and for the warp. All their threads must reach them.
  void synchronize();
  void synchronizeWarp();

  /// Up and Down give a thread its own value where the warp has no such lane.
  enum class Shuffle { FromLane, Xor, Up, Down };
  /// A scalar or a vector of any type, from another lane. The whole warp must take part.
  mlir::Value shuffle(Shuffle kind, mlir::Value value, SymInt operand);
  /// Gives each of `count` lanes that lie `stride` apart the combination of their values, with the
  /// same bits for all. Both are powers of two. The whole warp must take part.
  mlir::Value combineInWarp(Combiner combiner, DType dtype, mlir::Value value,
                            int64_t count = warpSize, int64_t stride = 1);
  /// `emitCombine`, but for the sign of a zero that Min or Max gives.
  mlir::Value combine(Combiner combiner, DType dtype, mlir::Value lhs, mlir::Value rhs);

  /// Calls one of LLVM's intrinsics, as in `llvm.nvvm.ex2.approx.f32`, and returns its results. For
  /// several, it must return a structure.
  Values callIntrinsic(llvm::StringRef name, mlir::TypeRange results, mlir::ValueRange operands);
  /// The same for PTX, with LLVM's `$0` and constraints. It stays where it is if `hasEffects`.
  Values callAssembly(llvm::StringRef text, llvm::StringRef constraints, mlir::TypeRange results,
                      mlir::ValueRange operands, bool hasEffects);

  /// Use these two, as `emitMap` leaves the functions of one f64 to a C library.
  mlir::Value map(MapKind kind, DType dtype, Values operands) override;
  mlir::Value convert(mlir::Value value, DType from, DType to) override;

private:
  mlir::Value getInteger(size_t number) override;
  void reportFault(int64_t fault, mlir::Value value, const Lanes &lanes) override;
  mlir::Value loadStored(mlir::Value pointer, DType dtype, SymInt position,
                         const Lanes &lanes) override;
  void storeStored(mlir::Value value, mlir::Value pointer, DType dtype, SymInt position,
                   const Lanes &lanes) override;

  int64_t countParameterWords();
  void startEntry(const Grid &grid);
  SymInt readSpecialRegister(llvm::StringRef name, SymInt max);
  mlir::Value readParameter(mlir::Type type, SymInt word);
  void bindParameter();
  SymBool hasEarlierFault();

  llvm::ArrayRef<core::LaunchOp> launches;
  llvm::SmallVector<int64_t> pointerAlignments;
  int64_t integerCount = 0;

  mlir::ModuleOp module;
  /// The configuration after its `LaunchSettings`.
  Shape steps;
  llvm::SmallVector<std::string> descriptions;
  size_t stepCount = 0;
  SymInt workspaceBytes, totalBlocks;
  /// Under which steps are being added.
  SymBool stepCondition = true;

  // Of the current step.
  mlir::Value parameter;
  SymInt sibling, firstInteger;
  int64_t sharedBytes = 0;
  llvm::DenseMap<mlir::Value, int64_t> alignments;
  /// The addresses of what no step of the kernel writes.
  llvm::DenseSet<mlir::Value> readOnly;
};

} // namespace rushlight::codegen::ptx

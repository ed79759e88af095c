/// Shares the keys of a decoding step among work items, so that a few heads keep many threads busy.
///
/// Block b of the keys belongs to part b modulo the number of parts, which the program alone fixes.
/// One launch leaves each part's maximum, total and mean in a temporary, and a second merges them
/// in their order. So no bit depends on the threads, nor on how many hidden keys pad a row.
#pragma once

#include "AttentionSchedule.h"
#include "OnlineSoftmax.h"

namespace rushlight::codegen {

/// Which of those two launches a kernel serves. Their last pointer is the temporary. In the second,
/// the parts take the place of the keys, and the operands have no bodies.
enum class AttentionStage { Whole, Parts, Merge };
AttentionStage getStage(core::KernelOp kernel);

/// The parts that there are keys for.
SymInt countUsedParts(const AttentionProblem &problem, const AttentionSchedule &schedule);

/// What one part has found for one row. A part that has no keys leaves only that it is not used.
class PartRecord {
public:
  PartRecord(KernelEmitter &emitter, const AttentionProblem &problem, const Point &row, SymInt part,
             SymInt parts);
  /// In f32 elements.
  static SymInt getLength(const AttentionProblem &problem);

  void storeIsUsed(SymBool isUsed);
  SymBool loadIsUsed();
  void storeState(const SoftmaxState &state);
  SoftmaxState loadState();

  Matrix mean;

private:
  KernelEmitter &emitter;
  int64_t lanes;
  /// Where the numbers after the mean begin.
  SymInt notes;
};

/// Runs the effects of a row, and the epilogue on its results. It overwrites the mean.
void finishRow(KernelEmitter &emitter, const AttentionProblem &problem, SoftmaxWeights &weights,
               const Point &row, const SoftmaxState &state, const Matrix &mean);

Workload emitMergeOfParts(KernelEmitter &emitter, const AttentionProblem &problem,
                          const OnlineSoftmax &softmax);

} // namespace rushlight::codegen

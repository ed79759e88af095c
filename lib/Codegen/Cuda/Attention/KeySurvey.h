/// Lets attention leave out the tiles of keys that its mask hides, as a causal or a sliding one
/// does. The mask may be any data: an earlier step looks at it, once for all the heads that share
/// it. That step also reads the operands, because PyTorch lets a NaN through a mask.
#pragma once

#include "AttentionBlock.h"

namespace rushlight::codegen::ptx {

class KeySurvey {
public:
  static std::optional<KeySurvey> addStepsIfUseful(CudaEmitter &emitter,
                                                   const AttentionProblem &problem,
                                                   const AttentionSchedule &schedule);

  /// Those of the block's part, from the first to the last that one of its rows needs.
  TileRange findNeededTiles(AttentionBlock &block);

private:
  KeySurvey(CudaEmitter &emitter, const AttentionProblem &problem,
            const AttentionSchedule &schedule, const OpSet &ofScore);

  void addStep();
  void surveyMask(SymInt number);
  void surveyOperands(SymInt number);
  mlir::Value addMagnitudes(const BodyMatrix &matrix, const Point &heads, SymInt chunk,
                            mlir::Value total);
  Values readNeededKeys(AttentionBlock &block);

  CudaEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  /// Whether the keys are many enough to repay it.
  SymBool runs;
  /// The axes of the batch and the queries, less those that the mask is the same along.
  MatrixAxis maskRows;
  /// In the workspace: the first key that each of those needs and the end of them, as two i32.
  SymInt rangesOffset;
  /// For each chunk of each set of operands, the sum of its magnitudes.
  SymInt magnitudesOffset;
};

} // namespace rushlight::codegen::ptx

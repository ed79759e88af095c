/// `mma.sync`, by which a warp adds left[16, depth] * right[depth, 8] to sums[16, 8]. The depth is
/// 32 bytes, and each matrix is a *fragment*: a few registers of every lane.
///
/// With g = lane / 4 and t = lane % 4, and counting the depth in words of four bytes:
///
///   register   left (i32)       right (i32)      sums (f32 or i32)
///   0          [g,     t]       [t,     g]       [g,     2t]
///   1          [g + 8, t]       [t + 4, g]       [g,     2t + 1]
///   2          [g,     t + 4]                    [g + 8, 2t]
///   3          [g + 8, t + 4]                    [g + 8, 2t + 1]
///
/// So the sums of 16 columns, rounded to pairs of halves, are a left fragment.
#pragma once

#include "SharedTile.h"

namespace rushlight::codegen::ptx {

constexpr int64_t fragmentRows = 16, fragmentColumns = 8, fragmentDepthBytes = 32;

/// Which axis of a tile is summed over. Bytes must have their depth along the rows.
enum class Depth { AlongRows, DownColumns };

/// The `pieceBytes` with which the fragments of such a tile load without conflicts.
int64_t getFragmentPieceBytes(DType dtype, Depth direction);

/// The fragment of 16 rows from `first`, which is a multiple of 8, and of the depth from `depth`.
/// An f32 is rounded to TF32.
Values loadLeftFragment(CudaEmitter &emitter, const SharedTile &tile, Depth direction, SymInt first,
                        SymInt depth);
/// The same for 16 columns of a right operand, which are two fragments. Without `rounds`, an f32
/// keeps its bits.
std::array<Values, 2> loadRightFragments(CudaEmitter &emitter, const SharedTile &tile,
                                         Depth direction, SymInt first, SymInt depth,
                                         bool rounds = true);
/// Two fragments of TF32 whose sum is this one of f32, to 21 bits.
std::array<Values, 2> splitFragment(CudaEmitter &emitter, const Values &words);

/// A word of a fragment from two f32s, each rounded to f16 or bf16. `low` comes first in the depth.
mlir::Value packHalves(CudaEmitter &emitter, DType dtype, mlir::Value low, mlir::Value high);

/// The four new sums. The operands are both f16, bf16 or TF32, or else bytes of either sign.
Values multiplyFragments(CudaEmitter &emitter, DType leftType, mlir::ValueRange left,
                         DType rightType, mlir::ValueRange right, mlir::ValueRange sums);

} // namespace rushlight::codegen::ptx

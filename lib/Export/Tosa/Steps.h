/// The steps that bring primitives within what TOSA can say. Each works on a whole module, leaves
/// dead ops behind, and throws Error at what it cannot rewrite. ToTosa.cpp has their order.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace rushlight::exporter::tosa {

/// TOSA checks nothing as it runs. An index that had a guard is known to fit 32 bits.
void dropGuards(mlir::ModuleOp module);

/// Moves elementwise ops above the broadcasts that all their operands have, and above the permutes
/// that follow TOSA's convolutions and pools.
void sinkViews(mlir::ModuleOp module);

/// Has matmuls and convolutions of dequantised bytes multiply those bytes, less their zero points,
/// and gets from one quantised tensor to the next with `rescale` and `table`.
void computeInIntegers(mlir::ModuleOp module);

/// Leaves no `core.convolution` or `core.matmul`, and makes TOSA's ops of the pools that it has.
void lowerProducts(mlir::ModuleOp module);
void lowerPools(mlir::ModuleOp module);

/// Makes two real tensors of each complex one.
void splitComplex(mlir::ModuleOp module);

/// Afterwards:
///   - there is no sort, and no op that makes something of an empty tensor;
///   - no slice or insert has a place that depends on data, and inserts have steps of 1;
///   - a scatter replaces rows that are all different;
///   - a gather has one index, or two of which the first only counts along axis 0.
void expandIndexing(mlir::ModuleOp module);

/// Computes the constants that would otherwise need 64-bit arithmetic.
void foldConstants(mlir::ModuleOp module);

/// Leaves no f64, no bitcast of a float, and no power of a negative number.
void narrowFloats(mlir::ModuleOp module);

/// Computes in i32 each i64 that is known to fit, or of which only the lower half is needed.
void narrowIntegers(mlir::ModuleOp module);
/// Whether a symbolic integer may lie outside i32, as a Python int that is an argument may.
bool hasWideSymbols(mlir::ModuleOp module);

/// Gives each op the dtypes that TOSA has it for.
void legalizeTypes(mlir::ModuleOp module);

/// Leaves more than `maxRank` axes only to reshapes, as far as axes can be merged.
void limitRanks(mlir::ModuleOp module);

} // namespace rushlight::exporter::tosa

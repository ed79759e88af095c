#pragma once

#include "rushlight/Torch/Reader.h"

namespace rushlight::torch {

/// The names of an op's results, as an array of strings.
inline constexpr llvm::StringLiteral resultNamesAttrName = "rushlight.names";

/// Parses the program in a decoded file into `block`, unverified, and locates its ops in the file.
/// `isCutOff` tells whether a part of the program was lost.
mlir::LogicalResult readText(const llvm::MemoryBuffer &file, mlir::Block &block,
                             mlir::MLIRContext &context, ReadOptions options, bool &isCutOff);

} // namespace rushlight::torch

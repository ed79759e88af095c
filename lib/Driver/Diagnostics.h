#pragma once

#include "rushlight/Support/Diagnostic.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

namespace rushlight {

/// Whole lines for people: the message, the line that it is about, and its notes.
std::string render(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources);

Diagnostic describe(const mlir::Diagnostic &error, const llvm::SourceMgr &sources);

} // namespace rushlight

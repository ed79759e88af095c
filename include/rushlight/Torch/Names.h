#pragma once

#include <llvm/ADT/StringRef.h>

#include <string>

namespace rushlight::torch {

/// What torch-mlir calls an op today, without `torch.`: `aten.copy` for `torch.valsem.aten.copy`.
std::string getCurrentName(llvm::StringRef name);

} // namespace rushlight::torch

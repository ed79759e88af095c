/// How the trace records an op that an export may keep whole.
///
/// The record is a `torch.operator` on `core` tensors, which follows the op's primitives. Its
/// operands are the tensors among the op's operands and then, unless the op has no definition, what
/// the primitives give for each of its results. Nothing uses the results of such a record yet.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace rushlight::trace {

/// Arrays with an item for each of the op's operands and results. An item is a constant, an array
/// for a list, or the TypeAttr of a named Torch type. `none` and `Device` stand for themselves;
/// `tensor`, `int`, `float` and `bool` stand for the record's next operand or result.
constexpr llvm::StringLiteral operandsAttrName = "whole.operands";
constexpr llvm::StringLiteral resultsAttrName = "whole.results";

/// A string, if the text has the op in a `torch.operator`: the name that it gives there.
constexpr llvm::StringLiteral operatorAttrName = "whole.operator";

/// A dictionary, on an op with no definition alone: the attributes that the text gives it.
constexpr llvm::StringLiteral customAttrName = "whole.custom";

/// Whether PyTorch's result depends on how the first operand lies in memory. The recorded operands
/// are right for a contiguous copy of it.
bool dependsOnLayout(llvm::StringRef name);

} // namespace rushlight::trace

#pragma once

namespace llvm {
class Function;
} // namespace llvm

namespace rushlight::codegen {

/// Spells out the conversions between f16 and f32, for a CPU that has no instructions for them.
/// LLVM would call compiler-rt for each element, which the process that runs the code may lack.
void expandHalfConversions(llvm::Function &function);

} // namespace rushlight::codegen

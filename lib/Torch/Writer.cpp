#include "rushlight/Torch/Writer.h"

#include "Text/HexBools.h"
#include "rushlight/Torch/IREEDialects.h"

#include <mlir/Bytecode/BytecodeWriter.h>
#include <mlir/Bytecode/Encoding.h>

namespace rushlight::torch {

std::string printProgram(mlir::ModuleOp module, const mlir::OpPrintingFlags &flags) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, flags);
  return spellOutBools(std::move(text));
}

mlir::LogicalResult writeBytecode(mlir::ModuleOp module, llvm::raw_ostream &output,
                                  std::optional<int64_t> version) {
  // IREE's reader of bytecode needs the type of an initializer, which its text leaves out.
  for (iree::InitializerOp initializer : module.getOps<iree::InitializerOp>())
    initializer->setAttr("function_type",
                         mlir::TypeAttr::get(mlir::FunctionType::get(module.getContext(), {}, {})));
  mlir::BytecodeWriterConfig config;
  config.setDesiredBytecodeVersion(version.value_or(mlir::bytecode::kNativePropertiesEncoding - 1));
  return mlir::writeBytecodeToFile(module, output, config);
}

} // namespace rushlight::torch

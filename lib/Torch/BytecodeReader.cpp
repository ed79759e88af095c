#include "BytecodeReader.h"

#include "BytecodeVersions.h"

#include <llvm/Support/MemoryBuffer.h>
#include <mlir/Bytecode/BytecodeReader.h>
#include <mlir/IR/Diagnostics.h>

using mlir::LogicalResult;

namespace rushlight::torch {

static LogicalResult readCopy(const llvm::MemoryBuffer &file, mlir::Block &block,
                              mlir::MLIRContext &context) {
  // Resources must be as aligned in memory as they are in the file.
  auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      file.getBufferSize(), file.getBufferIdentifier(), llvm::Align(4096));
  llvm::copy(file.getBuffer(), copy->getBufferStart());
  removeDialectVersions(copy->getBuffer());
  mlir::FallbackAsmResourceMap foreignResources;
  mlir::ParserConfig config(&context, /*verifyAfterParse=*/false, &foreignResources);
  addNewBuiltinReaders(config.getBytecodeReaderConfig());
  return mlir::readBytecodeFile(*copy, &block, config);
}

LogicalResult readBytecode(const llvm::MemoryBuffer &file, mlir::Block &block,
                           mlir::MLIRContext &context) {
  std::string cause;
  {
    mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
      if (cause.empty())
        cause = diagnostic.str();
    });
    if (succeeded(withOpLayoutsOf(file.getBuffer(), context,
                                  [&] { return readCopy(file, block, context); })))
      return mlir::success();
  }
  return mlir::emitError(mlir::FileLineColLoc::get(&context, file.getBufferIdentifier(), 0, 0))
         << "cannot read this bytecode (" << cause
         << "); it is damaged, or its producer must write it as text";
}

} // namespace rushlight::torch

#include "BytecodeReader.h"

#include "rushlight/Torch/IREEDialects.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Bytecode/BytecodeReader.h>

using llvm::StringRef;
using mlir::DialectBytecodeReader;
using mlir::LogicalResult;
using mlir::OperationState;

namespace rushlight::torch {

// Bytecode stores an op's attributes by position, in the order of their names, and the `func`
// dialect has no version. MLIR 21 gave functions and calls more attributes, so these two read the
// older layout.

static LogicalResult readOldFunction(DialectBytecodeReader &reader, OperationState &state) {
  auto &function = state.getOrAddProperties<mlir::func::FuncOp::Properties>();
  return mlir::failure(failed(reader.readOptionalAttribute(function.arg_attrs)) ||
                       failed(reader.readAttribute(function.function_type)) ||
                       failed(reader.readOptionalAttribute(function.res_attrs)) ||
                       failed(reader.readAttribute(function.sym_name)) ||
                       failed(reader.readOptionalAttribute(function.sym_visibility)));
}

template <typename CallOp>
static LogicalResult readOldCall(DialectBytecodeReader &reader, OperationState &state) {
  return reader.readAttribute(state.getOrAddProperties<typename CallOp::Properties>().callee);
}

/// The function that reads the attributes of `Op` in this context.
template <typename Op>
static auto &getPropertyReader(mlir::MLIRContext &context) {
  mlir::OperationName name(Op::getOperationName(), &context);
  return name.getInterface<mlir::BytecodeOpInterface>()->readProperties;
}

/// A producer such as `MLIR19.0.0git` follows the magic number and the format's version.
static bool isFromBeforeMLIR21(StringRef bytes) {
  StringRef producer = bytes.substr(5);
  unsigned version = 0;
  return producer.consume_front("MLIR") && !producer.consumeInteger(10, version) && version < 21;
}

static LogicalResult readAligned(const llvm::MemoryBuffer &file, mlir::Block &block,
                                 mlir::MLIRContext &context) {
  // Resources must be as aligned in memory as they are in the file.
  llvm::Align alignment(4096);
  std::unique_ptr<llvm::WritableMemoryBuffer> copy;
  if (!llvm::isAddrAligned(alignment, file.getBufferStart())) {
    copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(file.getBufferSize(),
                                                             file.getBufferIdentifier(), alignment);
    llvm::copy(file.getBuffer(), copy->getBufferStart());
  }
  mlir::FallbackAsmResourceMap foreignResources;
  mlir::ParserConfig config(&context, /*verifyAfterParse=*/false, &foreignResources);
  return mlir::readBytecodeFile(copy ? *copy : file, &block, config);
}

static LogicalResult readOld(const llvm::MemoryBuffer &file, mlir::Block &block,
                             mlir::MLIRContext &context) {
  context.loadDialect<mlir::func::FuncDialect, iree::UtilDialect>();
  llvm::SaveAndRestore function(getPropertyReader<mlir::func::FuncOp>(context), &readOldFunction);
  llvm::SaveAndRestore call(getPropertyReader<mlir::func::CallOp>(context),
                            &readOldCall<mlir::func::CallOp>);
  llvm::SaveAndRestore utilCall(getPropertyReader<iree::CallOp>(context),
                                &readOldCall<iree::CallOp>);
  return readAligned(file, block, context);
}

LogicalResult readBytecode(const llvm::MemoryBuffer &file, mlir::Block &block,
                           mlir::MLIRContext &context) {
  std::string cause;
  {
    mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
      if (cause.empty())
        cause = diagnostic.str();
    });
    auto *read = isFromBeforeMLIR21(file.getBuffer()) ? readOld : readAligned;
    if (succeeded(read(file, block, context)))
      return mlir::success();
  }
  return mlir::emitError(mlir::FileLineColLoc::get(&context, file.getBufferIdentifier(), 0, 0))
         << "cannot read this bytecode (" << cause
         << "); it is damaged, or its producer must write it as text";
}

} // namespace rushlight::torch

#include "rushlight/Torch/Reader.h"

#include "BytecodeReader.h"
#include "ForeignFiles.h"
#include "Normalize.h"
#include "Text/Decode.h"
#include "TextReader.h"
#include "WeightKeys.h"
#include "rushlight/Torch/Annotations.h"
#include "rushlight/Torch/TorchDialect.h"

#include <llvm/ADT/ScopeExit.h>
#include <mlir/Bytecode/BytecodeReader.h>
#include <mlir/IR/AsmState.h>

using mlir::ModuleOp;

namespace rushlight::torch {

/// The module that `block` holds, or a new one around its ops.
static mlir::OwningOpRef<ModuleOp> takeModule(mlir::Block &block, mlir::Location file) {
  auto module = llvm::hasSingleElement(block) ? mlir::dyn_cast<ModuleOp>(block.front()) : nullptr;
  if (module && module->getNumRegions() == 1 && module.getBodyRegion().hasOneBlock()) {
    module->remove();
    return module;
  }
  module = ModuleOp::create(block.empty() ? file : block.front().getLoc());
  module.getBody()->getOperations().splice(module.getBody()->end(), block.getOperations());
  return module;
}

static void nameResultsAsPrinted(ModuleOp module) {
  mlir::AsmState state(module, mlir::OpPrintingFlags().assumeVerified());
  module.walk([&](mlir::Operation *op) {
    llvm::SmallVector<std::string> names;
    for (mlir::Value result : op->getResults()) {
      llvm::raw_string_ostream text(names.emplace_back());
      result.printAsOperand(text, state);
    }
    if (!names.empty() && !op->hasAttr(resultNamesAttrName))
      setResultNames(op, names);
  });
}

mlir::OwningOpRef<ModuleOp> readProgram(std::unique_ptr<llvm::MemoryBuffer> file,
                                        llvm::SourceMgr &sources, mlir::MLIRContext &context,
                                        ReadOptions options) {
  context.loadDialect<TorchDialect>();
  // Diagnostics quote the file's own line. The op in generic form could be megabytes of weights.
  llvm::scope_exit restore(
      [&, was = context.shouldPrintOpOnDiagnostic()] { context.printOpOnDiagnostic(was); });
  context.printOpOnDiagnostic(false);

  mlir::Location location = mlir::FileLineColLoc::get(&context, file->getBufferIdentifier(), 0, 0);
  mlir::Block block;
  bool isCutOff = false;
  bool isBytecode = mlir::isBytecode(*file);
  std::string objection = explainForeignFile(file->getBuffer());
  if (isBytecode && options.moduleNumber > 1)
    objection = "--nth-module: bytecode holds one program";
  if (!objection.empty()) {
    mlir::emitError(location, objection);
    return nullptr;
  }
  if (isBytecode) {
    if (failed(readBytecode(*file, block, context)))
      return nullptr;
  } else {
    std::unique_ptr<llvm::MemoryBuffer> text = decodeText(std::move(file));
    if (!text) {
      mlir::emitError(location, "this file starts with the byte-order mark of UTF-16, but is not "
                                "valid UTF-16; save it as UTF-8");
      return nullptr;
    }
    unsigned id = sources.AddNewSourceBuffer(std::move(text), llvm::SMLoc());
    if (failed(readText(*sources.getMemoryBuffer(id), block, context, options, isCutOff)))
      return nullptr;
  }

  mlir::OwningOpRef<ModuleOp> module = takeModule(block, location);
  if (isCutOff)
    (*module)->setAttr(cutOffAttrName, mlir::UnitAttr::get(&context));
  if (failed(normalizeAndVerify(*module)) || failed(assignWeightKeys(*module)) ||
      failed(mergeSlotInitializers(*module)))
    return nullptr;
  if (isBytecode && options.keepResultNames)
    nameResultsAsPrinted(*module);
  return module;
}

void removeReaderAttributes(ModuleOp module) {
  spellOutWeightKeys(module);
  module->removeAttr(cutOffAttrName);
  module.walk([](mlir::Operation *op) { op->removeAttr(resultNamesAttrName); });
}

llvm::StringRef getResultName(mlir::OpResult result) {
  auto names = result.getOwner()->getAttrOfType<mlir::ArrayAttr>(resultNamesAttrName);
  if (!names || result.getResultNumber() >= names.size())
    return {};
  auto name = mlir::dyn_cast<mlir::StringAttr>(names[result.getResultNumber()]);
  return name ? name.getValue() : "";
}

void setResultNames(mlir::Operation *op, llvm::ArrayRef<std::string> names) {
  op->setAttr(resultNamesAttrName,
              mlir::Builder(op).getStrArrayAttr(llvm::to_vector_of<llvm::StringRef>(names)));
}

} // namespace rushlight::torch

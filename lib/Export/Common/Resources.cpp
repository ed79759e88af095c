#include "Resources.h"

#include "mlir/IR/BuiltinDialect.h"

using namespace rushlight;
using namespace rushlight::exporter;
using mlir::DenseResourceElementsAttr;
using mlir::DenseResourceElementsHandle;
using mlir::UnmanagedAsmResourceBlob;

Resources::Resources(mlir::MLIRContext *context)
    : dialect(context->getLoadedDialect<mlir::BuiltinDialect>()),
      table(std::make_shared<mlir::DialectResourceBlobManager>()) {
  // The attributes point into the table, so the context keeps it alive, through an empty blob.
  DenseResourceElementsHandle::getManagerInterface(context).insert(
      "rushlight_resources", UnmanagedAsmResourceBlob::allocateWithAlign(
                                 {}, 1, [table = table](void *, size_t, size_t) {}));
}

DenseResourceElementsAttr Resources::refer(mlir::ShapedType type, llvm::StringRef name) {
  auto *entry = table->lookup(name);
  return DenseResourceElementsAttr::get(type, {entry ? entry : &table->insert(name), dialect});
}

DenseResourceElementsAttr Resources::hold(mlir::ShapedType type, llvm::StringRef name,
                                          const HostTensor &tensor) {
  mlir::AsmResourceBlob blob = UnmanagedAsmResourceBlob::allocateWithAlign(
      {tensor.getElements<char>(), size_t(tensor.type.getByteCount())},
      getByteSize(tensor.type.dtype), [data = tensor.data](void *, size_t, size_t) {});
  return DenseResourceElementsAttr::get(type, {&table->insert(name, std::move(blob)), dialect});
}

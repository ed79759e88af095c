#include "PanelLayout.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// The attribute is a dictionary, as in `{paired, panel = 32}`.
static constexpr llvm::StringLiteral widthKey = "panel", pairedKey = "paired";

PanelLayout PanelLayout::of(KernelOp kernel) {
  if (!kernel.getLayoutAttr())
    return {};
  auto entries = mlir::dyn_cast<mlir::DictionaryAttr>(kernel.getLayoutAttr());
  auto width = entries ? entries.getAs<mlir::IntegerAttr>(widthKey) : nullptr;
  if (!width || width.getInt() <= 0)
    fail("the kernel '{}' has a layout that is not a CPU's", kernel.getSymName().str());
  return {width.getInt(), entries.contains(pairedKey)};
}

PackOp PanelLayout::pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices) const {
  mlir::NamedAttrList entries;
  entries.set(widthKey, builder.getI64IntegerAttr(width));
  if (isPaired)
    entries.set(pairedKey, builder.getUnitAttr());
  TensorType type = getTensorType(matrices);
  SymInt depth = type.getSizes().end()[-2], columns = type.getSizes().back();
  Shape sizes = type.getSizes().drop_back(2);
  sizes.insert(sizes.end(),
               {ceilDiv(columns, width), isPaired ? ceilDiv(depth, width) * width : depth, width});
  return PackOp::create(builder, type.with(sizes), matrices,
                        entries.getDictionary(builder.getContext()));
}

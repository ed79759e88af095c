#include "PanelLayout.h"

#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// The attribute is a dictionary, as in `{group = 4, panel = 64, step = 4}`.
static constexpr llvm::StringLiteral panelWidthKey = "panel", groupKey = "group", stepKey = "step";

PanelLayout PanelLayout::of(KernelOp kernel) {
  if (!kernel.getLayoutAttr())
    return {};
  auto entries = mlir::dyn_cast<mlir::DictionaryAttr>(kernel.getLayoutAttr());
  auto read = [&](llvm::StringRef key, int64_t otherwise) {
    auto entry = entries ? entries.getAs<mlir::IntegerAttr>(key) : nullptr;
    return entry ? entry.getInt() : otherwise;
  };
  PanelLayout layout{read(panelWidthKey, 0), read(groupKey, 1), read(stepKey, 1)};
  if (layout.width <= 0 || layout.group <= 0 || layout.step < layout.group)
    fail("the kernel '{}' has a layout that is not one of panels", kernel.getSymName().str());
  return layout;
}

PackOp PanelLayout::pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value matrices) const {
  mlir::NamedAttrList entries;
  entries.set(panelWidthKey, builder.getI64IntegerAttr(width));
  if (group > 1) {
    entries.set(groupKey, builder.getI64IntegerAttr(group));
    entries.set(stepKey, builder.getI64IntegerAttr(step));
  }
  TensorType type = getTensorType(matrices);
  SymInt depth = type.getSizes().end()[-2], columns = type.getSizes().back();
  Shape sizes = type.getSizes().drop_back(2);
  sizes.insert(sizes.end(), {ceilDiv(columns, width), pad(depth), width});
  return PackOp::create(builder, type.with(sizes), matrices,
                        entries.getDictionary(builder.getContext()));
}

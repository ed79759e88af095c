rushlight_tablegen(RushlightTorchGenerated Torch/TorchOps.td
  "TorchDialect.h.inc -gen-dialect-decls"
  "TorchDialect.cpp.inc -gen-dialect-defs"
  "TorchTypes.h.inc -gen-typedef-decls -typedefs-dialect=torch"
  "TorchTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=torch"
  "TorchOps.h.inc -gen-op-decls"
  "TorchOps.cpp.inc -gen-op-defs")

rushlight_mlir_library(RushlightTorch
  SOURCES Reader.cpp TorchOps.cpp TorchTypes.cpp WeightKeys.cpp
  LINKS RushlightSupport
  DEPENDS RushlightTorchGenerated)

rushlight_tablegen(RushlightTorchGenerated Torch/TorchOps.td
  "TorchDialect.h.inc -gen-dialect-decls"
  "TorchDialect.cpp.inc -gen-dialect-defs"
  "TorchTypes.h.inc -gen-typedef-decls -typedefs-dialect=torch"
  "TorchTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=torch"
  "TorchOps.h.inc -gen-op-decls"
  "TorchOps.cpp.inc -gen-op-defs")

set(ireeJobs "IREEOps.h.inc -gen-op-decls" "IREEOps.cpp.inc -gen-op-defs")
set(ireeClasses Flow HAL LinalgExt Stream TorchConversion Util)
set(ireeDialects flow hal iree_linalg_ext stream torch_c util)
foreach(class dialect IN ZIP_LISTS ireeClasses ireeDialects)
  list(APPEND ireeJobs "${class}Dialect.h.inc -gen-dialect-decls -dialect=${dialect}"
                       "${class}Dialect.cpp.inc -gen-dialect-defs -dialect=${dialect}")
endforeach()
rushlight_tablegen(RushlightIREEGenerated Torch/IREEOps.td ${ireeJobs}
  "FlowAttributes.h.inc -gen-attrdef-decls -attrdefs-dialect=flow"
  "FlowAttributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=flow"
  "HALAttributes.h.inc -gen-attrdef-decls -attrdefs-dialect=hal"
  "HALAttributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=hal")

rushlight_mlir_library(RushlightTorch
  SOURCES BytecodeReader.cpp BytecodeVersions.cpp ForeignFiles.cpp IREEDialects.cpp
          InputDialects.cpp Names.cpp Normalize.cpp Reader.cpp TextReader.cpp TorchOps.cpp
          TorchTypes.cpp WeightKeys.cpp Writer.cpp
          Text/Decode.cpp Text/HexBools.cpp Text/Items.cpp Text/Lexer.cpp Text/Outline.cpp
          Text/Respell.cpp Text/Salvage.cpp
  LINKS RushlightFormats
  DEPENDS RushlightIREEGenerated RushlightTorchGenerated)

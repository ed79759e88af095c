rushlight_mlir_library(RushlightDriver
  SOURCES Compile.cpp PassFlags.cpp Pipeline.cpp
  LINKS RushlightCodegen RushlightTrace)

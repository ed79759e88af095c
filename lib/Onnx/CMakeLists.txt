rushlight_mlir_library(RushlightOnnx
  SOURCES Attributes.cpp Graphs.cpp Model.cpp Reader.cpp Schema.cpp
  LINKS RushlightFormats RushlightOnnxSchema RushlightTorch)

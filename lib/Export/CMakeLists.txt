rushlight_mlir_library(RushlightExport
  SOURCES Expand.cpp ExpandFourier.cpp Integers.cpp KeepOps.cpp LinalgBuilder.cpp Lowering.cpp
          Modernize.cpp Pipelines.cpp PrimitiveBuilder.cpp Resources.cpp Scalars.cpp ToLinalg.cpp
          ToTorch.cpp TorchBuilder.cpp Weights.cpp
  HEADERS RushlightTrace
  LINKS RushlightFormats RushlightTrace
  DEPENDS RushlightCoreGenerated RushlightTorchGenerated)

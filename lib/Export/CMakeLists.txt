rushlight_mlir_library(RushlightExport
  SOURCES Modernize.cpp Pipelines.cpp Weights.cpp
          Common/Expand.cpp Common/ExpandFourier.cpp Common/ForeignLowering.cpp Common/Integers.cpp
          Common/KeepOps.cpp Common/Lowering.cpp Common/PrimitiveBuilder.cpp Common/Resources.cpp
          Common/ExpandFunctions.cpp Common/Pools.cpp Common/SourceOps.cpp Common/Term.cpp
          Linalg/LinalgBuilder.cpp Linalg/Scalars.cpp Linalg/ToLinalg.cpp
          StableHLO/Movement.cpp StableHLO/Products.cpp StableHLO/StableHLOBuilder.cpp
          StableHLO/ToStableHLO.cpp
          Torch/ToTorch.cpp Torch/TorchBuilder.cpp
          Tosa/Affine.cpp Tosa/Constants.cpp Tosa/Floats.cpp Tosa/Indexing.cpp Tosa/Narrowing.cpp
          Tosa/Pooling.cpp Tosa/Products.cpp Tosa/Quantization.cpp Tosa/Ranks.cpp
          Tosa/Rewriter.cpp Tosa/SinkViews.cpp Tosa/Sizes.cpp Tosa/ToTosa.cpp Tosa/TosaBuilder.cpp
          Tosa/Types.cpp
  HEADERS RushlightTrace
  LINKS RushlightFormats RushlightTrace
  DEPENDS RushlightCoreGenerated RushlightTorchGenerated)

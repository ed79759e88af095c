rushlight_tablegen(RushlightCoreGenerated Core/Kernels.td
  "CoreDialect.h.inc -gen-dialect-decls -dialect=core"
  "CoreDialect.cpp.inc -gen-dialect-defs -dialect=core"
  "CoreTypes.h.inc -gen-typedef-decls -typedefs-dialect=core"
  "CoreTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=core"
  "CoreAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=core"
  "CoreAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=core"
  "CoreOps.h.inc -gen-op-decls"
  "CoreOps.cpp.inc -gen-op-defs")

rushlight_mlir_library(RushlightCore
  SOURCES
    Fusion/Candidates.cpp Fusion/Demand.cpp Fusion/Fuse.cpp Fusion/Group.cpp Fusion/GroupLoops.cpp
    Fusion/Grouping.cpp Fusion/Hazards.cpp Fusion/KernelBuilder.cpp Fusion/MergeAxes.cpp
    Fusion/MergeSiblings.cpp Fusion/ShareKernels.cpp Fusion/Softmax.cpp Fusion/Updates.cpp
    IR/Analysis.cpp IR/Control.cpp IR/Convolution.cpp IR/ConvolutionKernel.cpp IR/CoreDialect.cpp
    IR/CoreOps.cpp IR/Expansion.cpp IR/Indexing.cpp IR/IntegerRange.cpp IR/Verifiers.cpp
    Memory/InsertCopies.cpp Memory/PlanMemory.cpp
    Partition/Place.cpp Partition/Split.cpp Partition/Sums.cpp
    Quantization/ConvolutionRewriter.cpp Quantization/Dequantized.cpp Quantization/DynamicRanges.cpp
    Quantization/IntegerProducts.cpp Quantization/KnownValues.cpp Quantization/ProductRewriter.cpp
    Quantization/Requantization.cpp Quantization/SimplifyQuantization.cpp
    Quantization/TensorBuilder.cpp
    Transforms/AvoidConcatenations.cpp Transforms/Concatenation.cpp
    Transforms/ExpandConvolutions.cpp Transforms/ExpansionTree.cpp Transforms/FillBorders.cpp
    Transforms/GatherQuantized.cpp Transforms/GroupMatmuls.cpp Transforms/Guards.cpp
    Transforms/HoistWeights.cpp Transforms/JoinSources.cpp Transforms/MemoryOrder.cpp
    Transforms/Narrow.cpp Transforms/NoteUsage.cpp Transforms/PassSupport.cpp
    Transforms/Positions.cpp
    Transforms/PruneControl.cpp Transforms/RecognizeQuantized.cpp Transforms/ReductionCuts.cpp
    Transforms/RowGroups.cpp Transforms/Simplify.cpp Transforms/SplitReductions.cpp
    Transforms/Tabulate.cpp Transforms/TiedGathers.cpp Transforms/UnjoinWeights.cpp
  LINKS RushlightSupport
  PRECOMPILE <rushlight/Core/CoreDialect.h>
  DEPENDS RushlightCoreGenerated)

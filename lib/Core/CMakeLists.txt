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
  SOURCES Analysis.cpp Control.cpp CoreDialect.cpp CoreOps.cpp FillBorders.cpp Guards.cpp
          HoistWeights.cpp Indexing.cpp InsertCopies.cpp MergeAxes.cpp
          Narrow.cpp NoteUsage.cpp PassSupport.cpp PlanMemory.cpp PruneControl.cpp
          ShareKernels.cpp Simplify.cpp SplitReductions.cpp Verifiers.cpp
          Partition/Place.cpp Partition/Split.cpp Partition/Sums.cpp
          Fusion/Candidates.cpp Fusion/Fuse.cpp Fusion/Grouping.cpp Fusion/KernelBuilder.cpp Fusion/Updates.cpp
  LINKS RushlightSupport
  DEPENDS RushlightCoreGenerated)

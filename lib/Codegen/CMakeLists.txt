find_library(RUSHLIGHT_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(RUSHLIGHT_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
# lld's static libraries call these themselves.
find_package(ZLIB REQUIRED)
find_library(RUSHLIGHT_ZSTD zstd REQUIRED)

rushlight_mlir_library(RushlightCodegen
  SOURCES BuildPlan.cpp EmitLoops.cpp LowerToLLVM.cpp MachineCode.cpp PackWeights.cpp Target.cpp
          HalfConversions.cpp Link.cpp PackQuantized.cpp Winograd.cpp Emit/BlockProducts.cpp
          Emit/Arithmetic.cpp Emit/AttentionKernel.cpp Emit/CodeBuilder.cpp Emit/DotProducts.cpp
          Emit/Elementary.cpp Emit/HiddenKeys.cpp Emit/KernelEmitter.cpp Emit/LoopKernel.cpp
          Emit/MatmulKernel.cpp Emit/MatrixCopy.cpp Emit/MemoryAccess.cpp Emit/MicroKernel.cpp
          Emit/LeftOperand.cpp Emit/PackKernel.cpp Emit/MatmulFrame.cpp Emit/MatrixUnit.cpp
          Emit/MatrixUnitKernel.cpp
          Emit/Prefetch.cpp Emit/RightOperand.cpp Emit/RowLayout.cpp Emit/SortKernel.cpp Emit/Sweeps.cpp
  LINKS RushlightCore RushlightRuntime ${RUSHLIGHT_LLD_ELF} ${RUSHLIGHT_LLD_COMMON} ZLIB::ZLIB
        ${RUSHLIGHT_ZSTD})

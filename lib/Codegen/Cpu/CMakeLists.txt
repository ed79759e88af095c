find_library(RUSHLIGHT_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(RUSHLIGHT_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
# lld's static libraries call these themselves.
find_package(ZLIB REQUIRED)
find_library(RUSHLIGHT_ZSTD zstd REQUIRED)

rushlight_mlir_library(RushlightCodegenCpu
  SOURCES
    CpuBackend.cpp EmitLoops.cpp HalfConversions.cpp IntegerConversions.cpp KernelEmitter.cpp
    Link.cpp LowerToLLVM.cpp MachineCode.cpp MatrixCopy.cpp Prefetch.cpp
    Schedules.cpp ShareFunctions.cpp Target.cpp
    Accesses.cpp BriefKernels.cpp
    Attention/AttentionKernel.cpp Attention/AttentionProblem.cpp Attention/AttentionSchedule.cpp
    Attention/BlockMasks.cpp Attention/BoxEvaluator.cpp Attention/FlashAttention.cpp
    Attention/FlashStep.cpp Attention/HiddenKeys.cpp Attention/KeyOperands.cpp
    Attention/KeyParts.cpp Attention/OnlineSoftmax.cpp Attention/QueryBlocks.cpp
    Attention/RowBlock.cpp Attention/RowwiseAttention.cpp Attention/SplitKeys.cpp
    Attention/LiveTiles.cpp Attention/StreamedAttention.cpp
    Convolution/ConvolutionKernel.cpp Convolution/ConvolutionProblem.cpp
    Convolution/DirectGradient.cpp Convolution/DirectKernel.cpp Convolution/Strips.cpp
    Convolution/WinogradKernel.cpp Convolution/WinogradWeights.cpp
    Fourier/Bluestein.cpp Fourier/Butterfly.cpp Fourier/FourierKernel.cpp Fourier/Stockham.cpp
    Loop/LoopKernel.cpp Loop/Sweeps.cpp
    Matmul/AmxTile.cpp Matmul/BlockProducts.cpp Matmul/ChooseSchedules.cpp
    Matmul/CrossedProducts.cpp Matmul/DotProducts.cpp
    Matmul/Epilogue.cpp Matmul/FmaPrefetcher.cpp Matmul/FmaTile.cpp Matmul/LeftOperand.cpp
    Matmul/MatmulBlocks.cpp Matmul/MatmulKernel.cpp Matmul/MatmulProblem.cpp
    Matmul/MatmulSchedule.cpp Matmul/MatmulWorkload.cpp Matmul/MultiplyInstruction.cpp
    Matmul/NarrowOperands.cpp Matmul/Outline.cpp Matmul/PackKernel.cpp Matmul/RightOperand.cpp
    Matmul/RowLayout.cpp
    Ordered/ScanKernel.cpp Ordered/ScatterKernel.cpp
    Quantized/ByteDot.cpp Quantized/ByteMatmulKernel.cpp Quantized/ByteSchedule.cpp
    Quantized/ByteTile.cpp Quantized/CodePackKernel.cpp
    Quantized/CodePanel.cpp Quantized/RoundedRows.cpp
    Rewrite/ByteSigns.cpp Rewrite/Convolutions.cpp Rewrite/PackQuantized.cpp Rewrite/PackWeights.cpp
    Rewrite/SplitDepth.cpp Rewrite/WholeConvolutions.cpp
    Sort/SortKernel.cpp
  PRECOMPILE <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/Vector/IR/VectorOps.h>
    <rushlight/Core/CoreDialect.h>
  LINKS RushlightCodegen ${RUSHLIGHT_LLD_ELF} ${RUSHLIGHT_LLD_COMMON} ZLIB::ZLIB ${RUSHLIGHT_ZSTD})
target_include_directories(RushlightCodegenCpu PRIVATE ..)

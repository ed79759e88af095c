rushlight_mlir_library(RushlightCodegenCuda
  SOURCES
    Accesses.cpp CudaBackend.cpp CudaEmitter.cpp EmitKernels.cpp Fourier.cpp Gpu.cpp
    HugeOperands.cpp Instructions.cpp Plain.cpp Ptx.cpp Sort.cpp
    Attention/Attention.cpp Attention/AttentionBlock.cpp Attention/AttentionProblem.cpp
    Attention/AttentionSchedule.cpp Attention/Flash.cpp Attention/KeySurvey.cpp
    Attention/PartialSoftmax.cpp Attention/Sweeps.cpp Attention/WarpProducts.cpp
    Loop/Coalescing.cpp Loop/Elementwise.cpp Loop/Reduction.cpp Loop/RowSweeps.cpp Loop/Scan.cpp
    Loop/Scatter.cpp Loop/Team.cpp Loop/Transpose.cpp
    Convolution/ConvolutionKernel.cpp Convolution/Depthwise.cpp Convolution/LowerConvolutions.cpp
    Matmul/BodyMatrix.cpp Matmul/Codes.cpp Matmul/Cublas.cpp Matmul/MatmulKernel.cpp
    Matmul/MatmulSchedule.cpp
    Matmul/PackKernel.cpp Matmul/PackWeights.cpp Matmul/Results.cpp Matmul/SharedTile.cpp
    Matmul/StreamedMatmul.cpp Matmul/TensorCore.cpp Matmul/TiledMatmul.cpp Matmul/WarpTile.cpp
  PRECOMPILE <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/SCF/IR/SCF.h>
    <mlir/Dialect/Vector/IR/VectorOps.h> <rushlight/Core/CoreDialect.h>
  LINKS RushlightCodegen)
target_include_directories(RushlightCodegenCuda PRIVATE ..)

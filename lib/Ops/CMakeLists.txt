rushlight_library(RushlightOps
  SOURCES
    Arithmetic.cpp Binding.cpp Broadcast.cpp Call.cpp ChannelsLast.cpp Compute.cpp Graph.cpp
    Layout.cpp Loops.cpp Map.cpp Promotion.cpp RandomBits.cpp Registry.cpp Require.cpp Schema.cpp
    Tensor.cpp Value.cpp Views.cpp
    Aliases.cpp Minifloats.cpp
    ATen/Activation.cpp
    ATen/Attention.cpp
    ATen/Bag.cpp
    ATen/BatchNorm.cpp
    ATen/Binary.cpp
    ATen/BlockDecoding.cpp
    ATen/Comparison.cpp
    ATen/Conversion.cpp
    ATen/Convolution.cpp
    ATen/CudaAttention.cpp
    ATen/CudaLayers.cpp
    ATen/DeformableConvolution.cpp
    ATen/Detection.cpp
    ATen/Distance.cpp
    ATen/Einsum.cpp
    ATen/Factory.cpp
    ATen/FakeQuantization.cpp
    ATen/Fourier.cpp
    ATen/GridSample.cpp
    ATen/Indexing.cpp
    ATen/Interpolation.cpp
    ATen/Loss.cpp
    ATen/Matmul.cpp
    ATen/Normalization.cpp
    ATen/Padding.cpp
    ATen/Pooling.cpp
    ATen/Prims.cpp
    ATen/Quantization.cpp
    ATen/QuantizedTensor.cpp
    ATen/Query.cpp
    ATen/Random.cpp
    ATen/Rearrangement.cpp
    ATen/Recurrent.cpp
    ATen/Reduction.cpp
    ATen/ScaledMatmul.cpp
    ATen/Search.cpp
    ATen/Selection.cpp
    ATen/Sequence.cpp
    ATen/Sorting.cpp
    ATen/Special.cpp
    ATen/Statistics.cpp
    ATen/Taps.cpp
    ATen/TimeConvolution.cpp
    ATen/Unary.cpp
    ATen/View.cpp
    ATen/Windows.cpp
  LINKS RushlightSupport)

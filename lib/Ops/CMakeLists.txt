rushlight_library(RushlightOps
  SOURCES
    Arithmetic.cpp Binding.cpp Broadcast.cpp Call.cpp Compute.cpp Graph.cpp Layout.cpp Map.cpp
    Promotion.cpp Registry.cpp Require.cpp Schema.cpp Tensor.cpp Value.cpp Views.cpp
    ATen/Activation.cpp ATen/Attention.cpp ATen/Binary.cpp ATen/Comparison.cpp ATen/Conversion.cpp
    ATen/Einsum.cpp ATen/Factory.cpp ATen/Indexing.cpp ATen/Loss.cpp ATen/Matmul.cpp
    ATen/Normalization.cpp ATen/Query.cpp ATen/Rearrangement.cpp ATen/Reduction.cpp ATen/Unary.cpp
    ATen/Selection.cpp ATen/Sorting.cpp ATen/View.cpp
  LINKS RushlightSupport)
target_precompile_headers(RushlightOps PRIVATE <algorithm> <functional> <memory> <optional>
                          <stdexcept> <string> <unordered_map> <variant> <vector>)

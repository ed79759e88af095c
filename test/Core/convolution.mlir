// RUN: rushlight-opt %s --split-input-file --rushlight-simplify | FileCheck %s --check-prefix=WHOLE
// RUN: rushlight-opt %s --split-input-file --rushlight-expand-convolutions --rushlight-simplify | FileCheck %s --check-prefix=PLAIN
// RUN: rushlight-opt %s --split-input-file --rushlight-lower-convolutions | FileCheck %s --check-prefix=CPU

!given = !core.tensor<[1, 16, 8, 8], f32>
!image = !core.tensor<[1, 8, 8, 16], f32>
!weight = !core.tensor<[24, 3, 3, 16], f32>
!output = !core.tensor<[1, 6, 6, 24], f32>

// WHOLE-LABEL: func @transposed_image
// WHOLE: core.convolution <forward> {{.*}} strides <[1, 1]> dilations <[1, 1]> padding <[0, 0]> <[0, 0]> groups <1>

// The plain expansion copies nothing: the transposition goes into the strides of the windows.
// PLAIN-LABEL: func @transposed_image
// PLAIN-NEXT: core.strided %arg0 offset <0> strides <[1024, 8, 1, 8, 1, 64]>
// PLAIN: core.matmul {{.*}} -> !core.tensor<[1, 36, 24], f32>

// A CPU first stores the image with its channels last.
// CPU-LABEL: func @transposed_image
// CPU: %[[STORED:.+]] = core.materialize
// CPU-NEXT: core.strided %[[STORED]] offset <0> strides <[1024, 128, 16, 128, 16, 1]>
func.func @transposed_image(%x: !given, %w: !weight) -> !output {
  %image = core.permute %x [0, 2, 3, 1] : (!given) -> !image
  %0 = core.convolution <forward> %image, %w strides <[1, 1]> dilations <[1, 1]>
      padding <[0, 0]> <[0, 0]> groups <1> : (!image, !weight) -> !output
  return %0 : !output
}

// -----

!image = !core.tensor<[1, 8, 8, 128], f32>
!weight = !core.tensor<[128, 3, 3, 128], f32>

// Sixteen patches repay Winograd's method only if the weight is transformed once and for all.
// CPU-LABEL: func @winograd
// CPU: %[[CONSTANT:.+]] = core.weight
// CPU: %[[PACKED:.+]] = core.pack {{.*}}winograd = 2
// CPU: core.convolution <forward> %arg0, %[[CONSTANT]] packed %[[PACKED]]
// CPU-NOT: core.convolution
// CPU: core.matmul
func.func @winograd(%x: !image, %live: !weight) -> !image {
  %w = core.weight "model" "w" : !weight
  %0 = core.convolution <forward> %x, %w strides <[1, 1]> dilations <[1, 1]>
      padding <[1, 1]> <[1, 1]> groups <1> : (!image, !weight) -> !image
  %1 = core.convolution <forward> %0, %live strides <[1, 1]> dilations <[1, 1]>
      padding <[1, 1]> <[1, 1]> groups <1> : (!image, !weight) -> !image
  return %1 : !image
}

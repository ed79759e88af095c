// RUN: rushlight-opt %s --rushlight-pipeline="from=core to=optimized cpu=x86-64-v3" | FileCheck %s

!x = !core.tensor<["n", 32], f32>
!half = !core.tensor<[32, 32], f16>
!wide = !core.tensor<[32, 32], f32>

// One packed copy, still in half precision, serves both functions.
// CHECK-LABEL: func @"<load>"
// CHECK-NEXT: core.weight "model" "w"
// CHECK-NEXT: core.pack {{.*}} -> !core.tensor<[2, 32, 16], f16>
// CHECK-NEXT: core.store_global 0
// CHECK-NEXT: return

// CHECK-LABEL: func @prefill
// CHECK-NEXT: core.load_global 0
// CHECK-NEXT: core.matmul {{.*}} packed
func.func @prefill(%x: !x) -> !x {
  %w = core.weight "model" "w" : !half
  %wide = core.cast %w : (!half) -> !wide
  %0 = core.matmul %x, %wide : (!x, !wide) -> !x
  return %0 : !x
}

// CHECK-LABEL: func @decode
// CHECK-NEXT: core.load_global 0
// CHECK-NOT: unused
func.func @decode(%x: !core.tensor<[1, 32], f32>) -> !core.tensor<[1, 32], f32> {
  %unused = core.weight "model" "unused" : !half
  %w = core.weight "model" "w" : !half
  %0 = core.matmul %x, %w : (!core.tensor<[1, 32], f32>, !half) -> !core.tensor<[1, 32], f32>
  return %0 : !core.tensor<[1, 32], f32>
}

// What keeps the code of a large program small.
// RUN: rushlight-opt %s --split-input-file --rushlight-pipeline="from=core to=loops cpu=x86-64-v3" | FileCheck %s

!x = !core.tensor<[96, 256], f32>
!w = !core.tensor<[256, 256], f32>
!few = !core.tensor<[4], f32>

// Matmuls that differ in their epilogues call one tile, and LLVM does not optimise a tiny kernel.
// CHECK: module @rushlight.matmul0
// CHECK-NOT: skips_optimization
// CHECK: func.func @[[TILE:rushlight.matmul0.tile[0-9]+]](
// CHECK: math.fma
// CHECK: module @rushlight.matmul1
// CHECK-NOT: skips_optimization
// CHECK: call @[[TILE]](
// CHECK: func.func private @[[TILE]](
// CHECK-NOT: math.fma
// CHECK: module @rushlight.loop2 {{.*}}core.skips_optimization
func.func @main(%x: !x, %w: !w, %few: !few) -> (!x, !few) {
  %0 = core.matmul %x, %w : (!x, !w) -> !x
  %1 = core.map <neg> %0 : (!x) -> !x
  %2 = core.matmul %1, %w : (!x, !w) -> !x
  %3 = core.map <abs> %2 : (!x) -> !x
  %4 = core.map <neg> %few : (!few) -> !few
  return %3, %4 : !x, !few
}

// RUN: rushlight-opt %s --rushlight-pipeline="from=core cpu=x86-64-v3" --rushlight-print-assembly \
// RUN:   | FileCheck %s --implicit-check-not=vblend --implicit-check-not=vmaskmov

// A clamp needs no blend, and three vectors of columns make one panel, with no partial one.
// CHECK: rushlight.matmul0.tile{{[0-9]+}}:
// CHECK-COUNT-48: vfmadd{{.*}}%ymm
// CHECK: vmaxps

!left = !core.tensor<[192, 64], f32>
!right = !core.tensor<[64, 24], f32>
!m = !core.tensor<[192, 24], f32>
func.func @main(%a: !left, %b: !right, %bound: !m) -> !m {
  %0 = core.matmul %a, %b : (!left, !right) -> !m
  %1 = core.map <max> %0, %bound : (!m, !m) -> !m
  return %1 : !m
}

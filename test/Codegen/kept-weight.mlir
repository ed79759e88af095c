// RUN: rushlight-opt %s --rushlight-pipeline="from=core to=loops" --rushlight-print-plan | FileCheck %s

// A weight that is packed and also kept lets go of its pages as soon as it is packed.
// CHECK: [[READ:b[0-9]+]] = weight table
// CHECK: launch rushlight.pack0
// CHECK-NEXT: release [[READ]]
// CHECK: = weight table

!rows = !core.tensor<[8, 64], f32>
!table = !core.tensor<[64, 50], f32>
!product = !core.tensor<[8, 50], f32>
func.func @main(%x: !rows, %y: !table) -> (!product, !table) {
  %table = core.weight "" "table" : !table
  %0 = core.matmul %x, %table : (!rows, !table) -> !product
  %1 = core.map <add> %y, %table : (!table, !table) -> !table
  return %0, %1 : !product, !table
}

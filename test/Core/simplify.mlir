// RUN: rushlight-opt %s --rushlight-place --rushlight-simplify | FileCheck %s

!m = !core.tensor<[4, 6], f32>
!t = !core.tensor<[6, 4], f32>

// CHECK-LABEL: func @inverse_permutes_cancel
// CHECK-NEXT: return %arg0
func.func @inverse_permutes_cancel(%x: !m) -> !m {
  %0 = core.permute %x [1, 0] : (!m) -> !t
  %1 = core.permute %0 [1, 0] : (!t) -> !m
  return %1 : !m
}

// CHECK-LABEL: func @slices_compose
// CHECK-NEXT: core.slice %arg0 starts <[1, 3]> steps <[1, 2]>
// CHECK-NEXT: return
func.func @slices_compose(%x: !m) -> !core.tensor<[2, 2], f32> {
  %0 = core.slice %x starts <[0, 1]> steps <[1, 2]> : (!m) -> !core.tensor<[4, 3], f32>
  %1 = core.slice %0 starts <[1, 1]> steps <[1, 1]> : (!core.tensor<[4, 3], f32>) -> !core.tensor<[2, 2], f32>
  return %1 : !core.tensor<[2, 2], f32>
}

// CHECK-LABEL: func @work_that_devices_repeat_is_done_once
// CHECK-NEXT: %[[ONCE:.+]] = core.map <exp> %arg0
// CHECK-NEXT: return %[[ONCE]], %[[ONCE]]
func.func @work_that_devices_repeat_is_done_once(%x: !m) -> (!m, !m) {
  %0 = core.transfer %x to "a" : (!m) -> !m
  %1 = core.transfer %x to "b" : (!m) -> !m
  %2 = core.map <exp> %0 : (!m) -> !m
  %3 = core.map <exp> %1 : (!m) -> !m
  return %2, %3 : !m, !m
}

// CHECK-LABEL: func @rounding_to_half_stays
// CHECK-COUNT-2: core.cast
func.func @rounding_to_half_stays(%x: !m) -> !m {
  %0 = core.cast %x : (!m) -> !core.tensor<[4, 6], f16>
  %1 = core.cast %0 : (!core.tensor<[4, 6], f16>) -> !m
  return %1 : !m
}

!part = !core.tensor<[1, 4], i64>
!parts = !core.tensor<[2, 4], i64>

// The second slice mixes the parts, and the third turns one around.
// CHECK-LABEL: func @a_slice_of_one_whole_part_is_that_part
// CHECK: %[[PART:.+]] = core.reshape %arg1
// CHECK: %[[MIXED:.+]] = core.slice
// CHECK: %[[TURNED:.+]] = core.slice
// CHECK: return %[[PART]], %[[MIXED]], %[[TURNED]]
func.func @a_slice_of_one_whole_part_is_that_part(%a: !part, %b: !part)
    -> (!core.tensor<[4, 1], i64>, !core.tensor<[2, 2], i64>, !part) {
  %0 = core.undefined : !parts
  %1 = core.insert %a into %0 starts <[0, 0]> steps <[1, 1]> : (!parts, !part) -> !parts
  %2 = core.insert %b into %1 starts <[1, 0]> steps <[1, 1]> : (!parts, !part) -> !parts
  %3 = core.permute %2 [1, 0] : (!parts) -> !core.tensor<[4, 2], i64>
  %4 = core.slice %3 starts <[0, 1]> steps <[1, 1]> : (!core.tensor<[4, 2], i64>) -> !core.tensor<[4, 1], i64>
  %5 = core.slice %2 starts <[0, 0]> steps <[1, 1]> : (!parts) -> !core.tensor<[2, 2], i64>
  %6 = core.slice %2 starts <[0, 3]> steps <[1, -1]> : (!parts) -> !part
  return %4, %5, %6 : !core.tensor<[4, 1], i64>, !core.tensor<[2, 2], i64>, !part
}

// RUN: rushlight-opt %s --split-input-file --rushlight-pipeline="from=optimized to=plan" | FileCheck %s

!m = !core.tensor<[8, 8], f32>

// CHECK-LABEL: func @layers_share_a_kernel_and_two_slots
// CHECK-SAME: core.arena = #core.size<512>
// CHECK-COUNT-4: core.launch @rushlight.matmul0
// CHECK: core.kernel @rushlight.matmul0
// CHECK: core.product
// CHECK: core.map <tanh>
// CHECK-NOT: core.kernel
func.func @layers_share_a_kernel_and_two_slots(%x: !m, %w: !m) -> !m {
  %0 = core.matmul %x, %w : (!m, !m) -> !m
  %1 = core.map <tanh> %0 : (!m) -> !m
  %2 = core.matmul %1, %w : (!m, !m) -> !m
  %3 = core.map <tanh> %2 : (!m) -> !m
  %4 = core.matmul %3, %w : (!m, !m) -> !m
  %5 = core.map <tanh> %4 : (!m) -> !m
  %6 = core.matmul %5, %w : (!m, !m) -> !m
  %7 = core.map <tanh> %6 : (!m) -> !m
  return %7 : !m
}

// -----

!m = !core.tensor<[8, 8], f32>
!row = !core.tensor<[1, 8], f32>

// CHECK-LABEL: func @a_written_argument_is_updated_in_place
// CHECK-NEXT: core.launch @rushlight.loop0(%arg1) into %arg0 {{.*}} + <[0, 96]>
// CHECK-NEXT: return
func.func @a_written_argument_is_updated_in_place(%x: !m, %row: !row) {
  %0 = core.insert %row into %x starts <[3, 0]> steps <[1, 1]> : (!m, !row) -> !m
  core.overwrite %x with %0 : !m
  return
}

// CHECK-LABEL: func @any_other_argument_is_copied_first
// CHECK-NEXT: %[[COPY:.+]] = core.launch @rushlight.loop{{.}}(%arg0)
// CHECK-NEXT: core.launch @rushlight.loop0(%arg1) into %[[COPY]]
func.func @any_other_argument_is_copied_first(%x: !m, %row: !row) -> !m {
  %0 = core.insert %row into %x starts <[5, 0]> steps <[1, 1]> : (!m, !row) -> !m
  return %0 : !m
}

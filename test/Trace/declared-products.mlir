// RUN: rushlight-opt %s --rushlight-trace --split-input-file | FileCheck %s

// CHECK-LABEL: func @bytes_sum_in_the_declared_type
// CHECK: core.matmul {{.*}} -> !core.tensor<[5, 2, 4], i32>
// CHECK-NOT: core.cast
func.func @bytes_sum_in_the_declared_type(%a: !torch.vtensor<[5,2,3],ui8>, %b: !torch.vtensor<[5,3,4],si8>) -> !torch.vtensor {
  %0 = torch.aten.bmm %a, %b : !torch.vtensor<[5,2,3],ui8>, !torch.vtensor<[5,3,4],si8> -> !torch.vtensor<[5,2,4],si32>
  %1 = torch.tensor_static_info_cast %0 : !torch.vtensor<[5,2,4],si32> to !torch.vtensor
  return %1 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @halves_are_not_rounded
// CHECK: core.matmul {{.*}} -> !core.tensor<[2, 4], f32>
// CHECK-NOT: core.cast
func.func @halves_are_not_rounded(%a: !torch.vtensor<[2,3],f16>, %b: !torch.vtensor<[3,4],f16>) -> !torch.vtensor<[2,4],f32> {
  %0 = torch.aten.mm %a, %b : !torch.vtensor<[2,3],f16>, !torch.vtensor<[3,4],f16> -> !torch.vtensor<[2,4],f32>
  return %0 : !torch.vtensor<[2,4],f32>
}

// -----

// CHECK-LABEL: func @bytes_wrap_if_nothing_says_more
// CHECK: core.matmul {{.*}} -> !core.tensor<[2, 4], i8>
func.func @bytes_wrap_if_nothing_says_more(%a: !torch.vtensor<[2,3],si8>, %b: !torch.vtensor<[3,4],si8>) -> !torch.vtensor {
  %0 = torch.aten.mm %a, %b : !torch.vtensor<[2,3],si8>, !torch.vtensor<[3,4],si8> -> !torch.vtensor
  return %0 : !torch.vtensor
}

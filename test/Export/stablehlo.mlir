// RUN: rushlight-opt %s --split-input-file --verify-diagnostics --torch-backend-to-stablehlo-backend-pipeline | FileCheck %s
// RUN: rushlight-opt %s --split-input-file --verify-diagnostics --torch-backend-to-mhlo-backend-pipeline=enable-static-shape | FileCheck %s

// CHECK-LABEL: func @transpose_goes_into_the_matmul(
// CHECK-NEXT: "stablehlo.dot_general"(%arg0, %arg1)
// CHECK-SAME:   lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]
// CHECK-SAME:   precision HIGHEST
// CHECK-NEXT: return
func.func @transpose_goes_into_the_matmul(%x: !torch.vtensor<[2,3],f32>, %w: !torch.vtensor<[4,3],f32>) -> !torch.vtensor {
  %none = torch.constant.none
  %0 = torch.aten.linear %x, %w, %none : !torch.vtensor<[2,3],f32>, !torch.vtensor<[4,3],f32>, !torch.none -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @checks_sizes(
// CHECK: call_target_name = "shape_assertion", error_message = "aten.mm: {{.*}}cannot be multiplied
func.func @checks_sizes(%x: !torch.vtensor<[2,?],f32>, %y: !torch.vtensor<[?,4],f32>) -> !torch.vtensor {
  %0 = torch.aten.mm %x, %y : !torch.vtensor<[2,?],f32>, !torch.vtensor<[?,4],f32> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @bad_index_reads_place_zero(
// CHECK-NOT: custom_call
// CHECK:     %[[SAFE:.+]] = "stablehlo.select"
// CHECK:     "stablehlo.gather"(%arg0, %[[SAFE]])
func.func @bad_index_reads_place_zero(%x: !torch.vtensor<[5,3],ui8>, %rows: !torch.vtensor<[2],si64>) -> !torch.vtensor {
  %dim = torch.constant.int 0
  %0 = torch.aten.index_select %x, %dim, %rows : !torch.vtensor<[5,3],ui8>, !torch.int, !torch.vtensor<[2],si64> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @numbers_have_rank_zero(%arg0: tensor<i64>) -> tensor<i64>
func.func @numbers_have_rank_zero(%n: !torch.int) -> !torch.int {
  %0 = torch.aten.mul.int %n, %n : !torch.int, !torch.int -> !torch.int
  return %0 : !torch.int
}

// -----

func.func @names_the_source_op(%x: !torch.vtensor<[2],f16>) -> !torch.vtensor {
  // expected-error @+1 {{aten.complex: StableHLO has no complex numbers of half precision}}
  %0 = torch.aten.complex %x, %x : !torch.vtensor<[2],f16>, !torch.vtensor<[2],f16> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// RUN: rushlight-opt %s --rushlight-trace --cse --split-input-file | FileCheck %s

// CHECK-LABEL: func @generic_contraction_is_a_matmul_of_halves
// CHECK: core.matmul {{.*}} : (!core.tensor<["in0.0", 32], f16>, !core.tensor<[32, 5], f16>) -> !core.tensor<["in0.0", 5], f32>
// CHECK-NOT: core.map
func.func @generic_contraction_is_a_matmul_of_halves(%a: tensor<?x4x8xf16>, %b: tensor<5x4x8xf16>) -> tensor<?x5xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x4x8xf16>
  %empty = tensor.empty(%m) : tensor<?x5xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x5xf32>) -> tensor<?x5xf32>
  %0 = linalg.generic {
      indexing_maps = [affine_map<(m, n, g, k) -> (m, g, k)>, affine_map<(m, n, g, k) -> (n, g, k)>, affine_map<(m, n, g, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%a, %b : tensor<?x4x8xf16>, tensor<5x4x8xf16>) outs(%zeros : tensor<?x5xf32>) {
  ^bb0(%x: f16, %y: f16, %sum: f32):
    %1 = arith.extf %x : f16 to f32
    %2 = arith.extf %y : f16 to f32
    %3 = arith.mulf %1, %2 : f32
    %4 = arith.addf %sum, %3 : f32
    linalg.yield %4 : f32
  } -> tensor<?x5xf32>
  return %0 : tensor<?x5xf32>
}

// -----

// CHECK-LABEL: func @named_matmul_checks_sizes_and_adds_its_output
// CHECK: core.check {{.*}}"linalg.matmul: dimension {} has size {}, but must have size {}"
// CHECK: core.matmul
// CHECK: core.map <add>
func.func @named_matmul_checks_sizes_and_adds_its_output(%a: tensor<2x?xf32>, %b: tensor<?x3xf32>, %c: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<2x?xf32>, tensor<?x3xf32>) outs(%c : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: func @work_on_a_broadcast_operand_is_not_repeated
// CHECK: core.map <cos> {{.*}} -> !core.tensor<[1, 8], f32>
func.func @work_on_a_broadcast_operand_is_not_repeated(%row: tensor<8xf32>, %out: tensor<100x8xf32>) -> tensor<100x8xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%row : tensor<8xf32>) outs(%out : tensor<100x8xf32>) {
  ^bb0(%x: f32, %y: f32):
    %1 = math.cos %x : f32
    linalg.yield %1 : f32
  } -> tensor<100x8xf32>
  return %0 : tensor<100x8xf32>
}

// -----

// CHECK-LABEL: func @known_offset_stays_a_slice
// CHECK-NOT: core.gather
// CHECK: core.slice %arg0 starts <[0, 2]>
func.func @known_offset_stays_a_slice(%x: tensor<5x3xf32>) -> tensor<5xf32> {
  %0 = torch.vtensor.literal(dense<2> : tensor<si64>) : !torch.vtensor<[],si64>
  %1 = torch_c.to_builtin_tensor %0 : !torch.vtensor<[],si64> -> tensor<i64>
  %2 = tensor.extract %1[] : tensor<i64>
  %3 = arith.index_cast %2 : i64 to index
  %4 = tensor.extract_slice %x[0, %3] [5, 1] [1, 1] : tensor<5x3xf32> to tensor<5xf32>
  return %4 : tensor<5xf32>
}

// -----

// CHECK-LABEL: func @torch_type_gives_bytes_their_sign
// CHECK: core.bitcast %arg0 {{.*}} -> !core.tensor<[3], u8>
func.func @torch_type_gives_bytes_their_sign(%x: tensor<3xi8>) -> !torch.vtensor<[3],ui8> {
  %0 = torch_c.from_builtin_tensor %x : tensor<3xi8> -> !torch.vtensor<[3],ui8>
  return %0 : !torch.vtensor<[3],ui8>
}

// RUN: rushlight-opt %s --split-input-file --verify-diagnostics --torch-backend-to-tosa-backend-pipeline | FileCheck %s

// CHECK-LABEL: func @narrows_indices(
// CHECK:       %[[ROWS:.+]] = "tosa.cast"(%arg1) : (tensor<?xi64>) -> tensor<?xi32>
// CHECK-NOT:   xi64
// CHECK:       "tosa.gather"{{.*}} -> tensor<1x?x4xf32>
func.func @narrows_indices(%table: !torch.vtensor<[9,4],f32>, %rows: !torch.vtensor<[?],si64>) -> !torch.vtensor {
  %zero = torch.constant.int 0
  %0 = torch.aten.index_select %table, %zero, %rows : !torch.vtensor<[9,4],f32>, !torch.int, !torch.vtensor<[?],si64> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK:       "tosa.variable"() {initial_value = dense<1.000000e+00> : tensor<2xf32>, sym_name = "state0"
// CHECK-LABEL: func @keeps_state(
// CHECK:       "tosa.variable_read"() {name = "state0"}
// CHECK:       %[[SUM:.+]] = "tosa.add"
// CHECK:       "tosa.variable_write"(%[[SUM]]) {name = "state0"}
util.global private mutable @total = dense<1.0> : tensor<2xf32>
func.func @keeps_state(%x: !torch.vtensor<[2],f32>) {
  %0 = util.global.load @total : tensor<2xf32>
  %1 = torch_c.from_builtin_tensor %0 : tensor<2xf32> -> !torch.vtensor<[2],f32>
  %one = torch.constant.int 1
  %2 = torch.aten.add.Tensor %1, %x, %one : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[2],f32>
  %3 = torch_c.to_builtin_tensor %2 : !torch.vtensor<[2],f32> -> tensor<2xf32>
  util.global.store %3, @total : tensor<2xf32>
  return
}

// -----

func.func @doubles(%x: !torch.vtensor<[2],f64>) -> !torch.vtensor {
  // expected-error @+1 {{aten.exp: TOSA has no f64; convert the model and its inputs to f32}}
  %0 = torch.aten.exp %x : !torch.vtensor<[2],f64> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @complex(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
  // expected-error @+1 {{aten.complex: TOSA has no complex numbers}}
  %0 = torch.aten.complex %x, %x : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @empty(%x: !torch.vtensor<[0],f32>) -> !torch.vtensor {
  // expected-error @+1 {{aten.exp: its result is empty, and TOSA has no empty tensors}}
  %0 = torch.aten.exp %x : !torch.vtensor<[0],f32> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @sizes_from_data(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor {
  // expected-error @+1 {{aten.nonzero: a size depends on the values of the inputs}}
  %0 = torch.aten.nonzero %x : !torch.vtensor<[4],f32> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @doubles_within(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
  %f64 = torch.constant.int 7
  %0 = torch.prims.convert_element_type %x, %f64 : !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor
  // expected-error @+1 {{aten.exp: it gives an f64 tensor, and TOSA has no f64}}
  %1 = torch.aten.exp %0 : !torch.vtensor -> !torch.vtensor
  %f32 = torch.constant.int 6
  %2 = torch.prims.convert_element_type %1, %f32 : !torch.vtensor, !torch.int -> !torch.vtensor
  return %2 : !torch.vtensor
}

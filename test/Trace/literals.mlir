// RUN: rushlight-opt %s --rushlight-trace --cse --split-input-file | FileCheck %s

// CHECK-LABEL: func @splat_is_a_constant
// CHECK: core.constant 1.5{{.*}} : !core.tensor<[], f16>
// CHECK: core.broadcast {{.*}} -> !core.tensor<[1000, 1000], f16>
func.func @splat_is_a_constant() -> !torch.vtensor {
  %0 = torch.vtensor.literal(dense<1.5> : tensor<1000x1000xf16>) : !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @bools_take_a_byte_each
// CHECK: core.literal(dense<[1, 0, 1]> : tensor<3xi8>) : !core.tensor<[3], bool>
func.func @bools_take_a_byte_each() -> !torch.vtensor {
  %0 = torch.vtensor.literal(dense<[true, false, true]> : tensor<3xi1>) : !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

// CHECK-LABEL: func @rank_0_integer_serves_as_a_size
// CHECK: core.slice {{.*}} -> !core.tensor<[5], f32>
func.func @rank_0_integer_serves_as_a_size(%x: !torch.tensor<[8],f32>) -> !torch.tensor {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %0 = torch.tensor.literal(dense<-3> : tensor<si8>) : !torch.tensor
  %end = torch.aten.Int.Tensor %0 : !torch.tensor -> !torch.int
  %1 = torch.aten.slice.Tensor %x, %zero, %zero, %end, %one : !torch.tensor<[8],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.tensor
  return %1 : !torch.tensor
}

// -----

// CHECK-LABEL: func @inline_literal_is_fresh_each_time
// CHECK-NOT: core.state
// CHECK: %[[NEGATED:.+]] = core.map <neg>
// CHECK-NEXT: return %[[NEGATED]], %[[NEGATED]]
func.func @inline_literal_is_fresh_each_time() -> (!torch.tensor, !torch.tensor) {
  %0 = call @negate() : () -> !torch.tensor
  %1 = call @negate() : () -> !torch.tensor
  return %0, %1 : !torch.tensor, !torch.tensor
}
func.func private @negate() -> !torch.tensor {
  %0 = torch.tensor.literal(dense<[1.0, 2.0]> : tensor<2xf32>) : !torch.tensor
  %1 = torch.aten.neg_ %0 : !torch.tensor -> !torch.tensor
  return %0 : !torch.tensor
}

// -----

// CHECK-LABEL: func @resources
// CHECK: core.literal(dense_resource<held> : tensor<8xi8>) : !core.tensor<[2], i32>
// CHECK: core.weight "" "absent" : !core.tensor<[2], i32>
// CHECK: core.weight "" "elided.0" : !core.tensor<[2], i32>
func.func @resources() -> (!torch.vtensor, !torch.vtensor, !torch.vtensor) {
  %0 = torch.vtensor.literal(dense_resource<held> : tensor<2xsi32>) : !torch.vtensor
  %1 = torch.vtensor.literal(dense_resource<absent> : tensor<2xsi32>) : !torch.vtensor
  %2 = torch.vtensor.literal(dense_resource<__elided__> : tensor<2xsi32>) : !torch.vtensor
  return %0, %1, %2 : !torch.vtensor, !torch.vtensor, !torch.vtensor
}
{-# dialect_resources: { builtin: { held: "0x040000000100000002000000" } } #-}

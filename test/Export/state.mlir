// RUN: rushlight-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: rushlight-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline=weights=arguments | FileCheck %s --check-prefix=LINALG
// RUN: rushlight-opt %s --torch-function-to-torch-backend-pipeline=weights=arguments | FileCheck %s --check-prefix=TORCH
// RUN: rushlight-opt %s --torch-backend-to-stablehlo-backend-pipeline=weights=arguments | FileCheck %s --check-prefix=LINALG
// RUN: not rushlight-opt %s --torch-backend-to-stablehlo-backend-pipeline 2>&1 | FileCheck %s --check-prefix=PURE

// PURE: error: {{.*}}'@total' is written and lasts from call to call, but StableHLO has no state

// CHECK:      ml_program.global private mutable @state0(dense<3.000000e+00> : tensor<2xf32>)
// CHECK:      func.func @step(%arg0: tensor<2xf32>) -> tensor<2xf32>
// CHECK:        ml_program.global_store @state0
// CHECK-NOT:  ml_program.global private
// CHECK:      func.func @peek()
// CHECK-NEXT:   ml_program.global_load @state0

// LINALG: func.func @step(%arg0: tensor<2xf32>, %arg1: tensor<2xf32> {rushlight.initial = dense<3.000000e+00> : tensor<2xf32>, rushlight.state = "@total"}, %arg2: tensor<2xf32> {rushlight.key = "gain"}) -> (tensor<2xf32>, tensor<2xf32>)

// TORCH: func.func @step(%arg0: !torch.tensor<[2],f32>, %arg1: !torch.tensor<[2],f32> {{.*}}, %arg2: !torch.vtensor<[2],f32> {rushlight.key = "gain"}) {
// TORCH: func.func @peek(%arg0: !torch.vtensor<[2],f32> {{.*}}"@total"
torch.global_slot.module_initializer {
  %0 = torch.tensor.literal(dense<3.0> : tensor<2xf32>) : !torch.tensor
  torch.initialize.global_slots [@total(%0 : !torch.tensor)]
}
torch.global_slot "private" @total : !torch.tensor

func.func @step(%x: !torch.tensor<[2],f32>) {
  %total = torch.global_slot.get @total : !torch.tensor
  %gain = torch.vtensor.literal(dense_resource<gain> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %0 = torch.aten.mul_.Tensor %total, %gain : !torch.tensor, !torch.vtensor<[2],f32> -> !torch.tensor
  %1 = torch.aten.mul_.Tensor %x, %0 : !torch.tensor<[2],f32>, !torch.tensor -> !torch.tensor
  return
}

func.func @peek() -> !torch.tensor {
  %total = torch.global_slot.get @total : !torch.tensor
  return %total : !torch.tensor
}

// RUN: rushlight-opt %s -pass-pipeline='builtin.module(torch-function-to-torch-backend-pipeline{backend-legal-ops=torch.aten.gelu,aten.linear,mine.pick})' | FileCheck %s
// The spelling of early 2022.
// RUN: rushlight-opt %s -pass-pipeline='torchscript-module-to-torch-backend-pipeline{backend-legal-ops=mine.pick decompose-complex-ops=false}' | FileCheck %s --check-prefixes=CHECK,ALL

// CHECK-LABEL: func.func @whole
// CHECK:         torch.aten.linear %arg0, %arg0, %none : {{.*}} -> !torch.vtensor<[2,2],f32>
// CHECK:         torch.aten.gelu %{{.+}}, %str : {{.*}} -> !torch.vtensor<[2,2],f32>
// ALL-NEXT:      torch.aten.silu %
func.func @whole(%x: !torch.vtensor<[2,2],f32>) -> !torch.vtensor {
  %none = torch.constant.none
  %0 = torch.aten.linear %x, %x, %none : !torch.vtensor<[2,2],f32>, !torch.vtensor<[2,2],f32>, !torch.none -> !torch.tensor
  %1 = torch.aten.gelu %0 : !torch.tensor -> !torch.tensor
  %2 = torch.aten.silu_ %1 : !torch.tensor -> !torch.vtensor
  return %2 : !torch.vtensor
}

// CHECK-LABEL: func.func @custom
// CHECK:         %[[PICKED:.+]]:2 = torch.operator "torch.mine.pick"(%arg0, %int3) {mode = "fast"} : {{.*}} -> (!torch.vtensor<[?,4],f16>, !torch.int)
// CHECK:         %[[ROWS:.+]] = torch.aten.size.int %[[PICKED]]#0, %int0
// CHECK:         return %[[PICKED]]#0, %[[PICKED]]#1, %[[ROWS]]
func.func @custom(%x: !torch.vtensor<[2],f32>) -> (!torch.tensor<[?,4],f16>, !torch.int, !torch.int) {
  %int3 = torch.constant.int 3
  %0:2 = torch.operator "torch.mine.pick"(%x, %int3) {mode = "fast"} : (!torch.vtensor<[2],f32>, !torch.int) -> (!torch.tensor<[?,4],f16>, !torch.int)
  %rows = torch.aten.len.Tensor %0#0 : !torch.tensor<[?,4],f16> -> !torch.int
  return %0#0, %0#1, %rows : !torch.tensor<[?,4],f16>, !torch.int, !torch.int
}

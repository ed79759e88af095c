// RUN: rushlight-opt %s --split-input-file --torch-function-to-torch-backend-pipeline | FileCheck %s

// CHECK-LABEL: func.func @forward(%arg0: !torch.vtensor<[2],f32>) -> (!torch.vtensor<[2],f32>, !torch.int)
// CHECK:         %[[GAIN:.+]] = torch.vtensor.literal(dense_resource<gain> : tensor<2xf32>)
// CHECK:         %[[PRODUCT:.+]] = torch.aten.mul.Tensor %arg0, %[[GAIN]]
// CHECK:         return %[[PRODUCT]], %{{.+}} :
// CHECK-NOT:   helper
func.func private @Model.forward(%self: !torch.nn.Module<"Model">,
    %x: !torch.tensor {torch.type_bound = !torch.vtensor<[2],f32>}, %unused: !torch.none)
    -> !torch.tuple<tensor, none, int> {
  %gain = torch.prim.GetAttr %self["gain"] : !torch.nn.Module<"Model"> -> !torch.tensor
  %0 = torch.aten.mul.Tensor %x, %gain : !torch.tensor, !torch.tensor -> !torch.tensor
  %rank = torch.aten.dim %0 : !torch.tensor -> !torch.int
  %1 = torch.prim.TupleConstruct %0, %unused, %rank : !torch.tensor, !torch.none, !torch.int -> !torch.tuple<tensor, none, int>
  return %1 : !torch.tuple<tensor, none, int>
}
torch.class_type @Model {
  torch.method "forward", @Model.forward
  torch.method private "helper", @Model.forward
}
%data = torch.tensor.literal(dense_resource<__elided__> : tensor<2xf32>) : !torch.tensor
%root = torch.nn_module {
  torch.slot "gain", %data : !torch.tensor
} : !torch.nn.Module<"Model">

// -----

// CHECK-LABEL: func.func @written(%arg0: !torch.tensor<[2],f32>, %arg1: !torch.vtensor<[2],f32>) {
// CHECK:         torch.copy.to_vtensor %arg0
// CHECK-NOT:     %arg0
// CHECK:         torch.overwrite.tensor.contents %{{.+}} overwrites %arg0
// CHECK-NEXT:    return
func.func @written(%x: !torch.tensor<[2],f32>, %y: !torch.tensor<[2],f32>) {
  %0 = torch.aten.mul_.Tensor %x, %y : !torch.tensor<[2],f32>, !torch.tensor<[2],f32> -> !torch.tensor
  %1 = torch.aten.neg_ %0 : !torch.tensor -> !torch.tensor
  return
}

// CHECK-LABEL: func.func @symbolic(%arg0: !torch.vtensor<[?],f32>)
// CHECK:         torch.bind_symbolic_shape %arg0, [%{{.+}}], affine_map<()[s0] -> (s0 * 16)>
// CHECK:         torch.runtime.assert %{{.+}}, "dimension 0 of input 0 must be 16*s3, where s3 is from 2 to 9"
// CHECK:         torch.runtime.assert %{{.+}}, "dimension 0 of input 0 must be 16*s3"
func.func @symbolic(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %s = torch.symbolic_int "s3" {min_val = 2, max_val = 9} : !torch.int
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0 * 16)> : !torch.vtensor<[?],f32>
  return %x : !torch.vtensor<[?],f32>
}

// -----

// CHECK-LABEL: func.func @scoped
// CHECK:         dense_resource<"0.weight"> : tensor<2xf32>) {rushlight.scope = "model"}
util.global private @w = #flow.parameter.named<"model"::"0.weight"> : tensor<2xf32>
func.func @scoped() -> tensor<2xf32> {
  %0 = util.global.load @w : tensor<2xf32>
  return %0 : tensor<2xf32>
}

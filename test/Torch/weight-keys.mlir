// RUN: rushlight-opt %s | FileCheck %s
// RUN: rushlight-opt %s | rushlight-opt --cse | FileCheck %s

module {
  // CHECK: @named {rushlight.key = "blk.0.w", rushlight.scope = "model"}
  util.global private @named = #flow.parameter.named<"model"::"blk.0.w"> : tensor<2xf32>
  // CHECK: @unscoped {rushlight.key = "w"}
  util.global private @unscoped = #stream.parameter.named<"w"> : tensor<2xf32>
  // CHECK: @elided {rushlight.key = "elided.0"}
  util.global private @elided = dense_resource<__elided__> : tensor<2xf32>

  // CHECK: literal({{.+}}) {rushlight.key = "layers.0.weight"}
  %weight = torch.tensor.literal(dense_resource<__elided__> : tensor<2xf32>) : !torch.tensor<[2],f32>
  // CHECK: literal({{.+}}) {rushlight.key = "layers.0.bias"}
  %bias = torch.tensor.literal(opaque<"_", "0xDEADBEEF"> : tensor<2xf32>) : !torch.tensor<[2],f32>
  %optional = torch.derefine %bias : !torch.tensor<[2],f32> to !torch.optional<tensor>
  %layer = torch.nn_module {
    torch.slot "weight", %weight : !torch.tensor<[2],f32>
    torch.slot "bias", %optional : !torch.optional<tensor>
  } : !torch.nn.Module<"Linear">
  %layers = torch.nn_module {
    torch.slot "0", %layer : !torch.nn.Module<"Linear">
  } : !torch.nn.Module<"List">
  %root = torch.nn_module {
    torch.slot "layers", %layers : !torch.nn.Module<"List">
    torch.slot "tied", %weight : !torch.tensor<[2],f32>
  } : !torch.nn.Module<"Model">

  func.func @f() -> (tensor<2xf32>, tensor<2xf32>) {
    // CHECK: arith.constant {rushlight.key = "elided.3"}
    %0 = arith.constant opaque<"elided_large_const", "0xDEADBEEF"> : tensor<2xf32>
    // CHECK: arith.constant {rushlight.key = "elided.4"}
    %1 = arith.constant dense_resource<__elided__> : tensor<2xf32>
    // CHECK: literal({{.+}}) {rushlight.key = "absent"}
    %2 = torch.vtensor.literal(dense_resource<absent> : tensor<2xf32>) : !torch.vtensor
    // CHECK: literal(dense_resource<present> : tensor<1xsi64>) : !torch.vtensor
    %3 = torch.vtensor.literal(dense_resource<present> : tensor<1xsi64>) : !torch.vtensor
    return %0, %1 : tensor<2xf32>, tensor<2xf32>
  }
}

// CHECK: present: "0x080000002A00000000000000"
{-#
  dialect_resources: {
    builtin: {
      present: "0x080000002a00000000000000"
    }
  }
#-}

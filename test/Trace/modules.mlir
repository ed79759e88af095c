// RUN: rushlight-opt %s --rushlight-trace --cse | FileCheck %s --check-prefix=ALONE
// RUN: rushlight-opt %s --rushlight-trace=function=forward,update --cse | FileCheck %s --check-prefix=SHARED
// RUN: rushlight-opt %s --rushlight-trace=function=Layer.forward --cse | FileCheck %s --check-prefix=INNER
// RUN: not rushlight-opt %s --rushlight-trace=function=backward 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not rushlight-opt %s --rushlight-trace=function=forward,forward 2>&1 | FileCheck %s --check-prefix=TWICE

// A weight that no traced function writes is a constant.
// ALONE-LABEL: func @forward(%arg0: !core.tensor<[2], f32>)
// ALONE-NEXT: %[[WEIGHT:.+]] = core.weight "" "layer.weight"
// ALONE-NEXT: %[[RESULT:.+]] = core.map <mul> %arg0, %[[WEIGHT]]
// ALONE-NEXT: return %[[RESULT]]

// Once one function writes it, it is state in all of them.
// SHARED-LABEL: func @forward(
// SHARED: %[[READ:.+]] = core.state "[[NAME:layer.weight[^"]*]]"
// SHARED-NEXT: core.map <mul> %arg0, %[[READ]]
// SHARED-NOT: core.overwrite
// SHARED-LABEL: func @update(
// SHARED: %[[WEIGHT:.+]] = core.state "[[NAME]]"
// SHARED: %[[NEGATED:.+]] = core.map <neg> %[[WEIGHT]]
// SHARED: %[[STEPS:.+]] = core.state "slot steps"
// SHARED: %[[NEXT:.+]] = core.map <add> %[[STEPS]]
// SHARED-DAG: core.overwrite %[[STEPS]] with %[[NEXT]]
// SHARED-DAG: core.overwrite %[[WEIGHT]] with %[[NEGATED]]

// INNER-LABEL: func @Layer.forward(%arg0: !core.tensor<[2], f32>)
// INNER-NEXT: core.weight "" "layer.weight"

// MISSING: error: there is no function 'backward'; select one of: Net.forward, Net.update
// TWICE: error: the function 'forward' is asked for more than once

func.func private @Layer.forward(%self: !torch.nn.Module<"Layer">, %x: !torch.tensor<[2],f32>) -> !torch.tensor {
  %weight = torch.prim.GetAttr %self["weight"] : !torch.nn.Module<"Layer"> -> !torch.tensor
  %0 = torch.aten.mul.Tensor %x, %weight : !torch.tensor<[2],f32>, !torch.tensor -> !torch.tensor
  return %0 : !torch.tensor
}
func.func private @Net.forward(%self: !torch.nn.Module<"Net">, %x: !torch.tensor<[2],f32>) -> !torch.tensor {
  %layer = torch.prim.GetAttr %self["layer"] : !torch.nn.Module<"Net"> -> !torch.nn.Module<"Layer">
  %0 = torch.prim.CallMethod %layer["forward"] (%x) : !torch.nn.Module<"Layer">, (!torch.tensor<[2],f32>) -> !torch.tensor
  // A slot that is never read before it is set carries nothing to the next call.
  torch.prim.SetAttr %self["last"] = %0 : !torch.nn.Module<"Net">, !torch.tensor
  %1 = torch.prim.GetAttr %self["last"] : !torch.nn.Module<"Net"> -> !torch.tensor
  return %1 : !torch.tensor
}
func.func private @Net.update(%self: !torch.nn.Module<"Net">) {
  %layer = torch.prim.GetAttr %self["layer"] : !torch.nn.Module<"Net"> -> !torch.nn.Module<"Layer">
  %weight = torch.prim.GetAttr %layer["weight"] : !torch.nn.Module<"Layer"> -> !torch.tensor
  %0 = torch.aten.neg_ %weight : !torch.tensor -> !torch.tensor
  %one = torch.constant.int 1
  %steps = torch.prim.GetAttr %self["steps"] : !torch.nn.Module<"Net"> -> !torch.int
  %1 = torch.aten.add.int %steps, %one : !torch.int, !torch.int -> !torch.int
  torch.prim.SetAttr %self["steps"] = %1 : !torch.nn.Module<"Net">, !torch.int
  return
}
torch.class_type @Layer {
  torch.attr "weight" : !torch.tensor
  torch.method "forward", @Layer.forward
}
torch.class_type @Net {
  torch.attr "layer" : !torch.nn.Module<"Layer">
  torch.attr "steps" : !torch.int
  torch.attr "last" : !torch.optional<tensor>
  torch.method "forward", @Net.forward
  torch.method "update", @Net.update
}
%weight = torch.tensor.literal(dense_resource<__elided__> : tensor<2xf32>) : !torch.tensor<[2],f32>
%zero = torch.constant.int 0
%none = torch.constant.none
%layer = torch.nn_module {
  torch.slot "weight", %weight : !torch.tensor<[2],f32>
} : !torch.nn.Module<"Layer">
%net = torch.nn_module {
  torch.slot "layer", %layer : !torch.nn.Module<"Layer">
  torch.slot "steps", %zero : !torch.int
  torch.slot "last", %none : !torch.none
} : !torch.nn.Module<"Net">

// RUN: rushlight-opt %s --rushlight-trace --cse --split-input-file | FileCheck %s

// CHECK-LABEL: func @tied_slots_share_a_tensor
// CHECK: %[[STATE:.+]] = core.state "@a"
// CHECK-NEXT: %[[NEGATED:.+]] = core.map <neg> %[[STATE]]
// CHECK-NEXT: core.overwrite %[[STATE]] with %[[NEGATED]]
// CHECK-NEXT: return %[[NEGATED]]
torch.global_slot.module_initializer {
  %0 = torch.tensor.literal(dense<[1.0, 2.0]> : tensor<2xf32>) : !torch.tensor
  torch.initialize.global_slots [
    @a(%0 : !torch.tensor)
    @b(%0 : !torch.tensor)
  ]
}
torch.global_slot "private" @a : !torch.tensor
torch.global_slot "private" @b : !torch.tensor
func.func @tied_slots_share_a_tensor() -> !torch.tensor {
  %b = torch.global_slot.get @b : !torch.tensor
  %0 = torch.aten.neg_ %b : !torch.tensor -> !torch.tensor
  %a = torch.global_slot.get @a : !torch.tensor
  return %a : !torch.tensor
}

// -----

// CHECK-LABEL: func @slot_with_its_own_initializer
// CHECK-NEXT: core.constant 3
torch.global_slot "private" @count : !torch.int {
  %0 = torch.constant.int 3
  torch.global_slot.init %0 : !torch.int
}
func.func @slot_with_its_own_initializer() -> !torch.int {
  %0 = torch.global_slot.get @count : !torch.int
  return %0 : !torch.int
}

// -----

// CHECK-LABEL: func @parameters_and_devices(
// CHECK-SAME: {core.device = "first"}
// CHECK: core.weight "model" "w" {core.device = "second"} : !core.tensor<[2], f16>
// CHECK: core.transfer %arg0 to "second"
util.global private @w {iree.abi.affinity = #hal.device.promise<@second>} = #stream.parameter.named<"model"::"w"> : tensor<2xf16>
func.func @parameters_and_devices(%x: tensor<2xf16> {iree.abi.affinity = #hal.device.promise<@first>}) -> (tensor<2xf16>, tensor<2xf16>) {
  %w = util.global.load @w : tensor<2xf16>
  %0 = flow.tensor.transfer %x : tensor<2xf16> to #hal.device.promise<@second>
  return %w, %0 : tensor<2xf16>, tensor<2xf16>
}

// -----

// CHECK-LABEL: func @mutable_global_starts_from_its_initializer
// CHECK: %[[FIRST:.+]] = core.map <neg>
// CHECK: %[[STATE:.+]] = core.state "slot @total" = %[[FIRST]]
// CHECK: %[[SUM:.+]] = core.map <add> %[[STATE]], %arg0
// CHECK-NEXT: core.overwrite %[[STATE]] with %[[SUM]]
// CHECK-NEXT: return %[[STATE]]
util.global private mutable @total : tensor<2xf32>
util.initializer {
  %0 = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = arith.negf %0 : tensor<2xf32>
  util.global.store %1, @total : tensor<2xf32>
  util.return
}
func.func @mutable_global_starts_from_its_initializer(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = util.global.load @total : tensor<2xf32>
  %1 = arith.addf %0, %x : tensor<2xf32>
  util.global.store %1, @total : tensor<2xf32>
  return %0 : tensor<2xf32>
}

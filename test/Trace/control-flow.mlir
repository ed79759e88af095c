// RUN: rushlight-opt %s --rushlight-trace --cse --split-input-file | FileCheck %s

// CHECK-LABEL: func @branch_not_taken_may_hold_anything
// CHECK-NEXT: return %arg0
func.func @branch_not_taken_may_hold_anything(%x: !torch.tensor<[2],f32>) -> !torch.tensor<[2],f32> {
  %none = torch.constant.none
  %isNone = torch.aten.__is__ %x, %none : !torch.tensor<[2],f32>, !torch.none -> !torch.bool
  %0 = torch.prim.If %isNone -> (!torch.tensor<[2],f32>) {
    %1 = torch.operator "custom.op"(%x) : (!torch.tensor<[2],f32>) -> !torch.tensor<[2],f32>
    torch.prim.If.yield %1 : !torch.tensor<[2],f32>
  } else {
    torch.prim.If.yield %x : !torch.tensor<[2],f32>
  }
  return %0 : !torch.tensor<[2],f32>
}

// -----

// CHECK-LABEL: func @loop_is_unrolled_until_its_condition_fails
// CHECK-COUNT-3: core.map <exp>
// CHECK-NEXT: return
func.func @loop_is_unrolled_until_its_condition_fails(%x: !torch.tensor<[2],f32>) -> !torch.tensor<[2],f32> {
  %true = torch.constant.bool true
  %two = torch.constant.int 2
  %many = torch.constant.int 9223372036854775807
  %0 = torch.prim.Loop %many, %true, init(%x) {
  ^bb0(%i: !torch.int, %y: !torch.tensor<[2],f32>):
    %1 = torch.aten.exp %y : !torch.tensor<[2],f32> -> !torch.tensor<[2],f32>
    %go = torch.aten.lt.int %i, %two : !torch.int, !torch.int -> !torch.bool
    torch.prim.Loop.condition %go, iter(%1 : !torch.tensor<[2],f32>)
  } : (!torch.int, !torch.bool, !torch.tensor<[2],f32>) -> !torch.tensor<[2],f32>
  return %0 : !torch.tensor<[2],f32>
}

// -----

// CHECK-LABEL: func @raising_and_asserting_become_checks
// CHECK-NEXT: core.check <"ge(-in0.0 + 4, 0)"> else <"prim.RaiseException: too long: ...",
// CHECK-NEXT: core.check <"ge(in0.0 - 4, 0)"> else <"runtime.assert: too short",
func.func @raising_and_asserting_become_checks(%x: !torch.tensor<[?],f32>) {
  %four = torch.constant.int 4
  %n = torch.aten.numel %x : !torch.tensor<[?],f32> -> !torch.int
  %fits = torch.aten.le.int %n, %four : !torch.int, !torch.int -> !torch.bool
  torch.prim.If %fits -> () {
    torch.prim.If.yield
  } else {
    %pattern = torch.constant.str "too long: {}"
    %message = torch.aten.format(%pattern, %n) : !torch.str, !torch.int -> !torch.str
    torch.prim.RaiseException %message : !torch.str
    torch.prim.If.yield
  }
  %isLong = torch.aten.ge.int %n, %four : !torch.int, !torch.int -> !torch.bool
  torch.runtime.assert %isLong, "too short"
  return
}

// -----

// CHECK-LABEL: func @indirect_call_and_calculation
// CHECK-NEXT: core.map <exp> %arg0
func.func @indirect_call_and_calculation(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
  %callee = constant @exponentiate : (!torch.vtensor<[2],f32>) -> !torch.vtensor
  %0 = call_indirect %callee(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor
  return %0 : !torch.vtensor
}
func.func private @exponentiate(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
  %0 = torch.shape.calculate {
    %1 = torch.aten.exp %x : !torch.vtensor<[2],f32> -> !torch.vtensor
    torch.shape.calculate.yield %1 : !torch.vtensor
  } shapes {
    %1 = torch.operator "custom.shape"() : () -> !torch.list<int>
    torch.shape.calculate.yield.shapes %1 : !torch.list<int>
  } : !torch.vtensor
  return %0 : !torch.vtensor
}

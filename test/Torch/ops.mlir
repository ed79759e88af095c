// RUN: rushlight-opt %s -o %t
// RUN: FileCheck %s < %t
// RUN: rushlight-opt %s --mlir-print-op-generic | rushlight-opt | diff - %t
// RUN: rushlight-opt %s --emit-bytecode | rushlight-opt | diff - %t

// CHECK-LABEL: @constants
func.func @constants() {
  // CHECK-NEXT: %none = torch.constant.none
  %0 = torch.constant.none
  // CHECK-NEXT: %int-9223372036854775808 = torch.constant.int -9223372036854775808
  %1 = torch.constant.int -9223372036854775808
  // CHECK-NEXT: torch.constant.float 0xFFF0000000000000
  %2 = torch.constant.float 0xFFF0000000000000
  // CHECK-NEXT: %true = torch.constant.bool true
  %3 = torch.constant.bool true
  // CHECK-NEXT: torch.constant.str "} return {\0A"
  %4 = torch.constant.str "} return {\0A"
  // CHECK-NEXT: torch.constant.device "cpu"
  %5 = torch.constant.device "cpu"
  // CHECK-NEXT: "torch.constant.number"() <{value = 2.500000e+00 : f64}>
  %6 = "torch.constant.number"() {value = 2.5 : f64} : () -> !torch.number
  // CHECK-NEXT: torch.tensor.literal(dense<[1, 2]> : tensor<2xsi64>) : !torch.tensor
  %7 = torch.tensor.literal(dense<[1, 2]> : tensor<2xsi64>) : !torch.tensor
  return
}

// CHECK-LABEL: @default_syntax
func.func @default_syntax(%x: !torch.tensor, %s: !torch.str) {
  // CHECK-NEXT: :2 = torch.aten.not_yet_invented %arg0 {a = 1 : i64} : !torch.tensor -> !torch.tensor, !torch.int
  %a, %b = torch.aten.not_yet_invented %x {a = 1} : !torch.tensor -> !torch.tensor, !torch.int
  // CHECK-NEXT: torch.prim.Uninitialized : !torch.int
  %0 = torch.prim.Uninitialized : !torch.int
  // CHECK-NEXT: torch.prim.TupleConstruct : -> !torch.tuple<>
  %1 = torch.prim.TupleConstruct : -> !torch.tuple<>
  // CHECK:      torch.prim.RaiseException %arg1, %none : !torch.str, !torch.none{{$}}
  torch.prim.RaiseException %s : !torch.str
  return
}

// CHECK-LABEL: @own_syntax
func.func @own_syntax(%x: !torch.tensor, %s: !torch.str, %i: !torch.int, %c: !torch.bool) {
  // CHECK-NEXT: torch.copy.to_vtensor %arg0 : !torch.vtensor
  %v = torch.copy.to_vtensor %x : !torch.vtensor
  // CHECK-NEXT: torch.overwrite.tensor.contents %{{.+}} overwrites %arg0 : !torch.vtensor, !torch.tensor
  torch.overwrite.tensor.contents %v overwrites %x : !torch.vtensor, !torch.tensor
  // CHECK-NEXT: torch.prim.ListConstruct : () -> !torch.list<int>
  %l = torch.prim.ListConstruct : () -> !torch.list<int>
  // CHECK-NEXT: keys(%arg1 : !torch.str) values(%arg2 : !torch.int) -> !torch.dict<str, int>
  %0 = torch.prim.DictConstruct keys(%s : !torch.str) values(%i : !torch.int) -> !torch.dict<str, int>
  // CHECK-NEXT: torch.operator "aten.new"(%arg0) : (!torch.tensor) -> !torch.tensor
  %1 = torch.operator "aten.new"(%x) : (!torch.tensor) -> !torch.tensor
  // CHECK-NEXT: torch.aten.format(%arg1, %arg2) : !torch.str, !torch.int -> !torch.str
  %2 = torch.aten.format(%s, %i) : !torch.str, !torch.int -> !torch.str
  // CHECK-NEXT: torch.prim.Print(%arg1) : !torch.str
  torch.prim.Print(%s) : !torch.str
  // CHECK-NEXT: torch.prim.tolist(%arg0) : !torch.tensor -> !torch.list<int>
  %3 = torch.prim.tolist(%x) : !torch.tensor -> !torch.list<int>
  // CHECK-NEXT: torch.runtime.assert %arg3, "no"
  torch.runtime.assert %c, "no"
  // CHECK-NEXT: %[[S:.+]] = torch.symbolic_int "s0" {min_val = 2, max_val = 8191} : !torch.int
  %s0 = torch.symbolic_int "s0" {min_val = 2, max_val = 8191} : !torch.int
  // CHECK-NEXT: torch.bind_symbolic_shape %{{.+}}, [%[[S]]], affine_map<()[s0] -> (4, s0 * 16)> : !torch.vtensor
  torch.bind_symbolic_shape %v, [%s0], affine_map<()[s0] -> (4, s0 * 16)> : !torch.vtensor
  return
}

// CHECK-LABEL: @regions
func.func @regions(%n: !torch.int, %c: !torch.bool, %l: !torch.list<int>) {
  // CHECK-NEXT: torch.prim.Loop %arg0, %arg1, init(%arg0) {
  %0 = torch.prim.Loop %n, %c, init(%n) {
  ^bb0(%i: !torch.int, %carried: !torch.int):
    // CHECK: torch.prim.If %arg1 -> () {
    torch.prim.If %c -> () {
      torch.prim.If.yield
    } else {
      torch.prim.If.yield
    }
    // CHECK: torch.prim.Loop.condition %arg1, iter(%arg3 : !torch.int)
    torch.prim.Loop.condition %c, iter(%i : !torch.int)
  } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  // CHECK: } shapes {
  %1 = torch.shape.calculate {
    torch.shape.calculate.yield %n : !torch.int
  } shapes {
    torch.shape.calculate.yield.shapes %l : !torch.list<int>
  } : !torch.int
  return
}

// CHECK-LABEL: @method
func.func private @method(%self: !torch.nn.Module<"M">) -> !torch.int {
  // CHECK-NEXT: torch.prim.GetAttr %arg0["n"] : !torch.nn.Module<"M"> -> !torch.int
  %0 = torch.prim.GetAttr %self["n"] : !torch.nn.Module<"M"> -> !torch.int
  // CHECK-NEXT: torch.prim.SetAttr %arg0["n"] = %{{.+}} : !torch.nn.Module<"M">, !torch.int
  torch.prim.SetAttr %self["n"] = %0 : !torch.nn.Module<"M">, !torch.int
  // CHECK-NEXT: torch.prim.CallMethod %arg0["f"] () : !torch.nn.Module<"M">, () -> !torch.int
  %1 = torch.prim.CallMethod %self["f"] () : !torch.nn.Module<"M">, () -> !torch.int
  return %1 : !torch.int
}

// CHECK:      torch.class_type @M {
// CHECK-NEXT:   torch.attr private "n" : !torch.int
// CHECK-NEXT:   torch.method "f", @method
// CHECK-NEXT: }
torch.class_type @M {
  torch.attr private "n" : !torch.int
  torch.method "f", @method
}
%one = torch.constant.int 1
// CHECK:      torch.slot "n", %int1 : !torch.int
// CHECK-NEXT: } : !torch.nn.Module<"M">
%root = torch.nn_module {
  torch.slot "n", %one : !torch.int
} : !torch.nn.Module<"M">

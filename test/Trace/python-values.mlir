// RUN: rushlight-opt %s --rushlight-trace --split-input-file | FileCheck %s

// CHECK-LABEL: func @numbers
// CHECK-NEXT: core.constant -4 : !core.tensor<[], i64>
// CHECK-NEXT: core.constant 1 : !core.tensor<[], i64>
// CHECK-NEXT: core.constant -3.5{{.*}} : !core.tensor<[], f64>
// CHECK-NEXT: core.constant -3 : !core.tensor<[], i64>
// CHECK-NEXT: core.constant 5 : !core.tensor<[], i64>
func.func @numbers() -> (!torch.int, !torch.int, !torch.float, !torch.int, !torch.int) {
  %a = torch.constant.int -7
  %b = torch.constant.int 2
  %0 = torch.aten.floordiv.int %a, %b : !torch.int, !torch.int -> !torch.int
  %1 = torch.aten.remainder.int %a, %b : !torch.int, !torch.int -> !torch.int
  %2 = torch.aten.div.int %a, %b : !torch.int, !torch.int -> !torch.float
  %3 = torch.aten.Int.float %2 : !torch.float -> !torch.int
  %4 = torch.aten.__range_length %a, %b, %b : !torch.int, !torch.int, !torch.int -> !torch.int
  return %0, %1, %2, %3, %4 : !torch.int, !torch.int, !torch.float, !torch.int, !torch.int
}

// -----

// CHECK-LABEL: func @float_of_a_symbolic_size
// CHECK: %[[SIZE:.+]] = core.size <"in0.0">
// CHECK: %[[FLOAT:.+]] = core.cast %[[SIZE]] {{.*}} -> !core.tensor<[], f64>
// CHECK: core.map <sqrt> %[[FLOAT]]
func.func @float_of_a_symbolic_size(%x: !torch.vtensor<[?],f32>) -> !torch.float {
  %n = torch.aten.numel %x : !torch.vtensor<[?],f32> -> !torch.int
  %0 = torch.aten.sqrt.int %n : !torch.int -> !torch.float
  return %0 : !torch.float
}

// -----

// CHECK-LABEL: func @lists_are_shared_and_slice_as_in_python
// CHECK-NEXT: core.constant 30
// CHECK-NEXT: core.constant 20
// CHECK-NEXT: core.constant 10
// CHECK-NEXT: core.constant 30
// CHECK-NEXT: return
func.func @lists_are_shared_and_slice_as_in_python() -> (!torch.list<int>, !torch.int) {
  %none = torch.constant.none
  %back = torch.constant.int -1
  %a = torch.constant.int 10
  %b = torch.constant.int 20
  %c = torch.constant.int 30
  %list = torch.prim.ListConstruct %a : (!torch.int) -> !torch.list<int>
  %same = torch.aten.append.t %list, %c : !torch.list<int>, !torch.int -> !torch.list<int>
  torch.aten.insert.t %same, %back, %b : !torch.list<int>, !torch.int, !torch.int
  %0 = torch.aten.slice.t %list, %none, %none, %back : !torch.list<int>, !torch.none, !torch.none, !torch.int -> !torch.list<int>
  %1 = torch.aten.__getitem__.t %list, %back : !torch.list<int>, !torch.int -> !torch.int
  return %0, %1 : !torch.list<int>, !torch.int
}

// -----

// CHECK-LABEL: func @dict_with_a_formatted_key
// CHECK-NEXT: core.constant 9
func.func @dict_with_a_formatted_key() -> !torch.int {
  %pattern = torch.constant.str "layer{}"
  %name = torch.constant.str "layer9"
  %nine = torch.constant.int 9
  %key = torch.aten.format(%pattern, %nine) : !torch.str, !torch.int -> !torch.str
  %dict = torch.prim.DictConstruct keys() values() -> !torch.dict<str, int>
  torch.aten._set_item.str %dict, %key, %nine : !torch.dict<str, int>, !torch.str, !torch.int
  %0 = torch.aten.__getitem__.Dict_str %dict, %name : !torch.dict<str, int>, !torch.str -> !torch.int
  return %0 : !torch.int
}

// RUN: rushlight-opt %s --rushlight-trace --cse --split-input-file | FileCheck %s

// CHECK-LABEL: func @unknown_sizes_become_symbols(
// CHECK-SAME: %arg0: !core.tensor<["in0.0", 3], f32>, %arg1: !core.tensor<[2, "in1.1"], i8>)
func.func @unknown_sizes_become_symbols(%a: !torch.vtensor<[?,3],f32>, %b: tensor<2x?xi8>) {
  return
}

// -----

// CHECK-LABEL: func @type_bound_gives_the_type(%arg0: !core.tensor<[4], i64>)
func.func @type_bound_gives_the_type(%a: !torch.tensor {torch.type_bound = !torch.vtensor<[4],si64>}) {
  return
}

// -----

// CHECK-LABEL: func @cast_types_an_untyped_input(%arg0: !core.tensor<[1, 2], f16>)
func.func @cast_types_an_untyped_input(%a: !torch.tensor) {
  %0 = torch.tensor_static_info_cast %a : !torch.tensor to !torch.tensor<[1,2],f16>
  return
}

// -----

// CHECK-LABEL: func @bound_sizes(
// CHECK-SAME: %arg0: !core.tensor<[4, "16*s1{2:8}"], f32>
// CHECK-SAME: %arg1: !core.tensor<["s_u0"], f32>
// CHECK-SAME: %arg2: !core.tensor<["in2.0"], f32>
func.func @bound_sizes(%a: !torch.vtensor<[4,?],f32>, %b: !torch.tensor<[?],f32>, %c: !torch.vtensor<[?],f32>) {
  %value = torch.copy.to_vtensor %b : !torch.vtensor<[?],f32>
  %s1 = torch.symbolic_int "s1" {min_val = 2, max_val = 8} : !torch.int
  %u0 = torch.symbolic_int "u0" {min_val = 0, max_val = 9223372036854775807} : !torch.int
  %unsolvable = torch.symbolic_int "s2" {min_val = 2, max_val = 8} : !torch.int
  torch.bind_symbolic_shape %a, [%s1], affine_map<()[s0] -> (4, s0 * 16)> : !torch.vtensor<[4,?],f32>
  torch.bind_symbolic_shape %value, [%u0], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  torch.bind_symbolic_shape %c, [%unsolvable], affine_map<()[s0] -> (s0 floordiv 2)> : !torch.vtensor<[?],f32>
  return
}

// -----

// CHECK-LABEL: func @scalars(
// CHECK-SAME: %arg0: !core.tensor<[], i64> {core.scalar, core.value = #core.size<"in0{-{{[0-9]+}}:{{[0-9]+}}}">}
// CHECK-SAME: %arg1: !core.tensor<[], f64> {core.scalar}
// CHECK-SAME: %arg2: !core.tensor<[], bool> {core.scalar, core.value = #core.size<"in2{0:1}">}
// CHECK-SAME: {core.none}
// CHECK-SAME: core.results = ["scalar", "scalar"]
// CHECK: %[[SUM:.+]] = core.size <"2*in0
// CHECK: return %[[SUM]], %arg1
func.func @scalars(%i: !torch.int, %f: !torch.float, %b: !torch.bool, %n: !torch.none) -> (!torch.int, !torch.float) {
  %0 = torch.aten.add.int %i, %i : !torch.int, !torch.int -> !torch.int
  return %0, %f : !torch.int, !torch.float
}

// -----

// CHECK-LABEL: func @results_are_flattened(
// CHECK-SAME: core.results = ["tensor", "none", "tensor", "scalar"]
// CHECK: %[[SEVEN:.+]] = core.constant 7
// CHECK: return %arg1, %arg0, %[[SEVEN]]
func.func @results_are_flattened(%a: !torch.vtensor<[1],f32>, %b: !torch.vtensor<[2],f32>) -> !torch.tuple<list<optional<vtensor>>, dict<str, vtensor>, int> {
  %none = torch.constant.none
  %key = torch.constant.str "a"
  %seven = torch.constant.int 7
  %list = torch.prim.ListConstruct %b, %none : (!torch.vtensor<[2],f32>, !torch.none) -> !torch.list<optional<vtensor>>
  %dict = torch.prim.DictConstruct keys(%key : !torch.str) values(%a : !torch.vtensor<[1],f32>) -> !torch.dict<str, vtensor>
  %tuple = torch.prim.TupleConstruct %list, %dict, %seven : !torch.list<optional<vtensor>>, !torch.dict<str, vtensor>, !torch.int -> !torch.tuple<list<optional<vtensor>>, dict<str, vtensor>, int>
  return %tuple : !torch.tuple<list<optional<vtensor>>, dict<str, vtensor>, int>
}

// -----

// CHECK-LABEL: func @written_argument_is_overwritten_once(
// CHECK: %[[NEGATED:.+]] = core.map <neg> %arg0
// CHECK: %[[ABSOLUTE:.+]] = core.map <abs> %[[NEGATED]]
// CHECK-NEXT: core.overwrite %arg0 with %[[ABSOLUTE]]
// CHECK-NEXT: return %arg0
func.func @written_argument_is_overwritten_once(%a: !torch.tensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %old = torch.copy.to_vtensor %a : !torch.vtensor<[3],f32>
  %0 = torch.aten.neg %old : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  torch.overwrite.tensor.contents %0 overwrites %a : !torch.vtensor<[3],f32>, !torch.tensor<[3],f32>
  %1 = torch.aten.abs_ %a : !torch.tensor<[3],f32> -> !torch.tensor<[3],f32>
  return %old : !torch.vtensor<[3],f32>
}

// -----

// CHECK-LABEL: func @declared_types_are_hints(
// CHECK-SAME: -> !core.tensor<[3], f32>
func.func @declared_types_are_hints(%a: !torch.vtensor<[3],f32>) -> !torch.vtensor<[7,7],f64> {
  %0 = torch.aten.neg %a : !torch.vtensor<[3],f32> -> !torch.vtensor<[7,7],f64>
  return %0 : !torch.vtensor<[7,7],f64>
}

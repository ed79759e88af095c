// RUN: rushlight-opt %s --rushlight-trace --split-input-file --verify-diagnostics=only-expected

func.func @op_operands_and_calls(%x: !torch.vtensor<[?,3],f32>) {
  // expected-note @+1 {{in this call of 'select'}}
  call @select(%x) : (!torch.vtensor<[?,3],f32>) -> ()
  return
}
func.func private @select(%x: !torch.vtensor<[?,3],f32>) {
  %dim = torch.constant.int 1
  %index = torch.constant.int 5
  // expected-error @+2 {{aten.select.int: index 5 is out of range}}
  // expected-note @+1 {{called with self: f32[in0.0, 3], dim: 1, index: 5}}
  %0 = torch.aten.select.int %x, %dim, %index : !torch.vtensor<[?,3],f32>, !torch.int, !torch.int -> !torch.vtensor
  return
}

// -----

// expected-error @+1 {{there is no default function; select one of: first, second}}
module {
  func.func @first() {
    return
  }
  func.func @second() {
    return
  }
}

// -----

// expected-error @+1 {{in 'untyped': input 1: the program does not declare its rank or dtype; give the input}}
func.func @untyped(%n: !torch.int, %x: !torch.tensor) {
  return
}

// -----

// expected-error @+1 {{input 0: its type !torch.list<int> is not supported}}
func.func @list_input(%x: !torch.list<int>) {
  return
}

// -----

// expected-error @+1 {{input 0: the element type f8E3M4 is not supported}}
func.func @float8(%x: !torch.vtensor<[2],f8E3M4>) {
  return
}

// -----

func.func @empty_range(%x: !torch.vtensor<[?],f32>) {
  // expected-error @+1 {{symbolic_int: no size lies between 5 and 2}}
  %s = torch.symbolic_int "s0" {min_val = 5, max_val = 2} : !torch.int
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  return
}

// -----

// expected-error @+1 {{results are tensors, numbers and None}}
func.func @string_result() -> !torch.str {
  %0 = torch.constant.str "text"
  return %0 : !torch.str
}

// -----

func.func @recursion() {
  // expected-error @+1 {{calls and regions are nested more than 500 deep}}
  call @recursion() : () -> ()
  return
}

// -----

func.func @nested_loops() {
  %true = torch.constant.bool true
  %many = torch.constant.int 1000
  torch.prim.Loop %many, %true, init() {
  ^bb0(%i: !torch.int):
    torch.prim.Loop %many, %true, init() {
    ^bb0(%j: !torch.int):
      // expected-error @+1 {{the program runs more than 5000000 ops}}
      torch.prim.Loop %many, %true, init() {
      ^bb0(%k: !torch.int):
        torch.prim.Loop.condition %true, iter()
      } : (!torch.int, !torch.bool) -> ()
      torch.prim.Loop.condition %true, iter()
    } : (!torch.int, !torch.bool) -> ()
    torch.prim.Loop.condition %true, iter()
  } : (!torch.int, !torch.bool) -> ()
  return
}

// -----

func.func @raises() {
  %0 = torch.constant.str "bad input"
  // expected-error @+1 {{the program raises an exception: bad input}}
  torch.prim.RaiseException %0 : !torch.str
  return
}

// -----

func.func @division_by_zero() {
  %0 = torch.constant.int 0
  // expected-error @+1 {{aten.floordiv.int: division by zero}}
  %1 = torch.aten.floordiv.int %0, %0 : !torch.int, !torch.int -> !torch.int
  return
}

// -----

func.func @list_index() {
  %one = torch.constant.int 1
  %list = torch.prim.ListConstruct %one : (!torch.int) -> !torch.list<int>
  // expected-error @+1 {{index 1 is out of range for 1 item}}
  %0 = torch.aten.__getitem__.t %list, %one : !torch.list<int>, !torch.int -> !torch.int
  return
}

// -----

func.func @wrong_unpacking() {
  %list = torch.prim.ListConstruct : () -> !torch.list<int>
  // expected-error @+1 {{prim.ListUnpack: gives 0 results, but the text declares 2}}
  %0:2 = torch.prim.ListUnpack %list : !torch.list<int> -> !torch.int, !torch.int
  return
}

// -----

func.func @wrong_operand_count(%n: !torch.int) {
  // expected-error @+1 {{aten.add.int: expected 2 operands, got 1}}
  %0 = torch.aten.add.int %n : !torch.int -> !torch.int
  return
}

// -----

func.func @cycle() {
  %list = torch.prim.ListConstruct : () -> !torch.list<any>
  // expected-error @+1 {{a list or dict cannot hold itself}}
  %0 = torch.aten.append.t %list, %list : !torch.list<any>, !torch.list<any> -> !torch.list<any>
  return
}

// -----

func.func @missing_key(%n: !torch.int) {
  %key = torch.constant.str "a"
  %dict = torch.prim.DictConstruct keys() values() -> !torch.dict<str, int>
  // expected-error @+1 {{the dict has no key}}
  %0 = torch.aten.__getitem__.Dict_str %dict, %key : !torch.dict<str, int>, !torch.str -> !torch.int
  return
}

// -----

func.func @untyped_weight(%self: !torch.nn.Module<"Net">) {
  // expected-error @+1 {{the program does not say what type the weight 'w' has; give --parameters}}
  %0 = torch.prim.GetAttr %self["w"] : !torch.nn.Module<"Net"> -> !torch.tensor
  return
}

// -----

func.func @lost_attribute(%self: !torch.nn.Module<"Net">) {
  // expected-error @+1 {{the value of 'training' was in the object graph, which is not in the file}}
  %0 = torch.prim.GetAttr %self["training"] : !torch.nn.Module<"Net"> -> !torch.bool
  return
}

// -----

func.func @lost_method(%self: !torch.nn.Module<"Net">) {
  // expected-error @+1 {{the method 'step' of 'Net' is not in the program}}
  %0 = torch.prim.CallMethod %self["step"] () : !torch.nn.Module<"Net">, () -> !torch.none
  return
}

// -----

torch.global_slot "private" @history : !torch.list<int> {
  %0 = torch.prim.ListConstruct : () -> !torch.list<int>
  torch.global_slot.init %0 : !torch.list<int>
}
func.func @lasting_list(%n: !torch.int) {
  %list = torch.global_slot.get @history : !torch.list<int>
  // expected-error @+1 {{changing a list or dict that lasts from call to call is not supported yet}}
  %0 = torch.aten.append.t %list, %n : !torch.list<int>, !torch.int -> !torch.list<int>
  return
}

// -----

torch.global_slot "private" @cache : !torch.tensor {
  %0 = torch.tensor.literal(dense<0.0> : tensor<2xf32>) : !torch.tensor
  torch.global_slot.init %0 : !torch.tensor
}
func.func @state_changes_type(%x: !torch.tensor<[3],f64>) {
  %old = torch.global_slot.get @cache : !torch.tensor
  // expected-error @+1 {{'@cache' holds f64[3] when a call ends and f32 of rank 1 before}}
  torch.global_slot.set @cache = %x : !torch.tensor<[3],f64>
  return
}

// -----

torch.global_slot.module_initializer {
  %0 = torch.tensor.literal(dense<1.0> : tensor<2xf32>) : !torch.tensor
  %1 = torch.tensor.literal(dense<2.0> : tensor<2xf32>) : !torch.tensor
  torch.initialize.global_slots [
    @a(%0 : !torch.tensor)
    @b(%1 : !torch.tensor)
  ]
}
torch.global_slot "private" @a : !torch.tensor
torch.global_slot "private" @b : !torch.tensor
func.func @new_tie() {
  %a = torch.global_slot.get @a : !torch.tensor
  %b = torch.global_slot.get @b : !torch.tensor
  %0 = torch.aten.neg_ %a : !torch.tensor -> !torch.tensor
  // expected-error @+1 {{tying slots to one tensor that is written in place is not supported yet}}
  torch.global_slot.set @b = %a : !torch.tensor
  return
}

// -----

util.global private @nothing : tensor<2xf32>
func.func @global_without_value() {
  // expected-error @+1 {{the global @nothing has no value}}
  %0 = util.global.load @nothing : tensor<2xf32>
  return
}

// -----

func.func @slice_out_of_range(%x: tensor<4xf32>) {
  %start = arith.constant 3 : index
  // expected-error @+1 {{indices 3 to 4 are out of range for a dimension of size 4}}
  %0 = tensor.extract_slice %x[%start] [2] [1] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @bitcast_changes_size(%x: tensor<4xf32>) {
  // expected-error @+1 {{the result takes 8 bytes, but the source has 16}}
  %0 = flow.tensor.bitcast %x : tensor<4xf32> -> tensor<4xf16>
  return
}

// -----

func.func @wrong_builtin_type(%x: !torch.vtensor<[2],f32>) {
  // expected-error @+1 {{f32[2] is not a tensor<2xi32>}}
  %0 = torch_c.to_builtin_tensor %x : !torch.vtensor<[2],f32> -> tensor<2xi32>
  return
}

// -----

func.func @unknown_reduction(%x: tensor<4xf32>, %out: tensor<f32>) {
  // expected-error @+1 {{linalg.generic: this reduction is not supported}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf32>) outs(%out : tensor<f32>) {
  ^bb0(%a: f32, %b: f32):
    %1 = arith.subf %a, %b : f32
    linalg.yield %1 : f32
  } -> tensor<f32>
  return
}

// -----

func.func @printing(%n: !torch.int) {
  // expected-warning @+1 {{prim.Print prints nothing; use --return to see a value}}
  torch.prim.Print(%n) : !torch.int
  return
}

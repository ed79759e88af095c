// RUN: rushlight-opt %s --split-input-file --verify-diagnostics

// expected-error@+1 {{unknown type '!torch.integer'}}
func @f(!torch.list<integer>)

// -----

// expected-error@+1 {{a size cannot be negative; write '?' for an unknown one}}
func.func private @f(!torch.vtensor<[-1],f32>)

// -----

func.func @f(%x: !torch.tensor) -> !torch.tensor {
  // expected-error@+1 {{function 'f' ends here without a 'return'}}
  %0 = torch.aten.relu %x : !torch.tensor -> !torch.tensor
}

// -----

func.func @f(%x: !torch.tensor) {
  // expected-error@+1 {{custom op 'oops' is unknown}}
  oops a typing error
  return
}

// -----

func.func @f(%c: !torch.bool) {
  %0 = torch.prim.If %c -> (!torch.bool) {
    torch.prim.If.yield %c : !torch.bool
  } else {
    // expected-error@+1 {{needs 1 operands, not 0}}
    torch.prim.If.yield
  }
  return
}

// -----

func.func @f(%c: !torch.bool) {
  // expected-error@+1 {{has a region that does not end in 'torch.prim.If.yield'}}
  torch.prim.If %c -> () {
    %0 = torch.aten.__not__ %c : !torch.bool -> !torch.bool
  } else {
    torch.prim.If.yield
  }
  return
}

// -----

func.func @f(%n: !torch.int, %c: !torch.bool) {
  // expected-error@+1 {{needs a block with 1 arguments, not 0}}
  torch.prim.Loop %n, %c, init() {
    torch.prim.Loop.condition %c, iter()
  } : (!torch.int, !torch.bool) -> ()
  return
}

// -----

func.func @f(%n: !torch.int, %c: !torch.bool) {
  // expected-error@+1 {{carries 0 values but has 1 results}}
  %0 = torch.prim.Loop %n, %c, init() {
  ^bb0(%i: !torch.int):
    torch.prim.Loop.condition %c, iter()
  } : (!torch.int, !torch.bool) -> !torch.int
  return
}

// -----

func.func @f(%n: !torch.int) {
  // expected-error@+1 {{needs one value for each key}}
  %0 = torch.prim.DictConstruct keys(%n, %n, %n : !torch.int, !torch.int, !torch.int) values(%n : !torch.int) -> !torch.dict<int, int>
  return
}

// -----

func.func @f(%x: !torch.vtensor) {
  // expected-error@+1 {{needs a map with no dimensions and 0 symbols}}
  torch.bind_symbolic_shape %x, [], affine_map<()[s0] -> (s0)> : !torch.vtensor
  return
}

// -----

torch.global_slot.module_initializer {
  // expected-error@+1 {{needs one value for each slot}}
  "torch.initialize.global_slots"() {slotSymNames = [@s]} : () -> ()
}

// -----

// expected-error@+1 {{needs a region without arguments that ends in 'torch.global_slot.init'}}
torch.global_slot @s : !torch.int {
  %0 = torch.prim.Uninitialized : !torch.int
}

// -----

func.func @f() {
  // expected-error@+1 {{resource 'short' holds 4 bytes, which does not fit 'tensor<2xf32>'}}
  %0 = torch.vtensor.literal(dense_resource<short> : tensor<2xf32>) : !torch.vtensor
  return
}
{-# dialect_resources: { builtin: { short: "0x0400000000000000" } } #-}

// -----

// expected-error@+1 {{needs a type or an initial value}}
util.global private @g

// -----

// expected-error@+1 {{has a result that is tied to none of its inputs}}
util.func private @f(%a: i64) -> %b

// -----

func.func @f(%x: tensor<?xf32>) {
  // expected-error@+1 {{one value for each dynamic size of its source}}
  %0 = flow.tensor.clone %x : tensor<?xf32>
  return
}

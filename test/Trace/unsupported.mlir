// RUN: rushlight-opt %s --rushlight-trace --split-input-file --verify-diagnostics

// Each is listed once, even behind another fault, and none from a function that nothing calls.
func.func @all_at_once(%x: !torch.vtensor<[2],f32>) {
  %five = torch.constant.int 5
  %bad = torch.aten.size.int %x, %five : !torch.vtensor<[2],f32>, !torch.int -> !torch.int
  // expected-error @+2 {{aten.frobnicate: this op is not supported (2 uses, first with operands (!torch.vtensor<[2],f32>))}}
  // expected-note @+1 {{decompose it when exporting}}
  %0 = torch.aten.frobnicate %x : !torch.vtensor<[2],f32> -> !torch.vtensor
  %1 = torch.operator "torch.aten.frobnicate"(%0) : (!torch.vtensor) -> !torch.vtensor
  call @called() : () -> ()
  return
}
func.func private @called() {
  // expected-error @+2 {{custom.op: this op is not supported (1 use}}
  // expected-note @+1 {{replace it in the model with PyTorch's own ops}}
  torch.operator "custom.op"() : () -> ()
  return
}
func.func private @never_called() {
  torch.operator "custom.unreachable"() : () -> ()
  return
}

// -----

func.func @onnx(%x: !torch.vtensor<[2],f32>) {
  // expected-error @+2 {{onnx.StringSplit: this op is not supported}}
  // expected-note @+1 {{lists the ONNX ops that are supported}}
  %0 = torch.operator "onnx.StringSplit"(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32>
  return
}

// -----

func.func @in_a_branch_that_is_taken() {
  %true = torch.constant.bool true
  torch.prim.If %true -> () {
    // expected-error @+2 {{prim.If: this op is not supported}}
    // expected-note @+1 {{replace it}}
    torch.operator "prim.If"() : () -> ()
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return
}

// RUN: rushlight-opt %s --split-input-file --verify-diagnostics --torch-function-to-torch-backend-pipeline=backend-legal-ops=mine.op,mine.op_,aten.normal_

func.func @untyped(%x: !torch.vtensor<[2],f32>) {
  // expected-error @+2 {{mine.op: an op with no definition must declare each result as a number, or as a tensor with a rank and a dtype, not as !torch.tensor}}
  // expected-note @+1 {{called with}}
  %0 = torch.operator "mine.op"(%x) : (!torch.vtensor<[2],f32>) -> !torch.tensor
  return
}

// -----

func.func @custom_write(%x: !torch.tensor<[2],f32>) {
  // expected-error @+2 {{mine.op_: an op with no definition cannot pass through if it has regions or writes in place}}
  // expected-note @+1 {{called with}}
  torch.operator "mine.op_"(%x) : (!torch.tensor<[2],f32>) -> ()
  return
}

// -----

func.func @effect(%x: !torch.tensor<[2],f32>) {
  // expected-error @+2 {{aten.normal_: it cannot stay whole, as it writes to an operand; take it out of backend-legal-ops}}
  // expected-note @+1 {{called with}}
  %0 = torch.aten.normal_ %x : !torch.tensor<[2],f32> -> !torch.tensor
  return
}

// -----

func.func @state() {
  // expected-error @+1 {{is written and lasts from call to call, but the backend contract has no state}}
  %0 = torch.tensor.literal(dense_resource<count> : tensor<2xf32>) : !torch.tensor
  %1 = torch.aten.neg_ %0 : !torch.tensor -> !torch.tensor
  return
}

// RUN: rushlight-opt %s | rushlight-opt --mlir-print-local-scope | FileCheck %s

// CHECK: util.global private @w {{.*}}iree.abi.affinity = #hal.device.promise<@d0>{{.*}} = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
util.global private @w {iree.abi.affinity = #hal.device.promise<@d0, [0]>} = #stream.parameter.named<"model"::"w"> : tensor<4xf32>
// CHECK: util.global public mutable @state {inlining_policy = #util.inline.never} : tensor<?xf32> = dense<0.000000e+00> : tensor<4xf32>
util.global mutable @state {inlining_policy = #util.inline.never} : tensor<?xf32> = dense<0.0> : tensor<4xf32>
// CHECK: util.global private @late : tensor<4xf32>
util.global private @late : tensor<4xf32>

// CHECK: util.initializer {
util.initializer {
  %0 = util.global.load immutable @w : tensor<4xf32>
  // CHECK: util.global.store %{{.+}}, @late : tensor<4xf32>
  util.global.store %0, @late : tensor<4xf32>
  // CHECK-NEXT: util.return
  util.return
}

// CHECK: func.func private @tied(%arg0: tensor<4xf32>, %arg1: i64) -> (tensor<4xf32>, i64)
util.func private @tied(%a: tensor<4xf32>, %b: i64) -> (%a, %b as i64) {
  // CHECK-NEXT: = call @tied(%arg0, %arg1) : (tensor<4xf32>, i64) -> (tensor<4xf32>, i64)
  %0:2 = util.call @tied(%a, %b) : (tensor<4xf32>, i64) -> (%a, i64)
  // CHECK-NEXT: {{^ *(func.)?return}} %0#0, %0#1
  util.return %0#0, %0#1 : tensor<4xf32>, i64
}

// CHECK-LABEL: @flow
func.func @flow(%v: !torch.vtensor<[?],f32>, %n: index, %s: f32) {
  // CHECK-NEXT: torch_c.to_builtin_tensor %arg0 : !torch.vtensor<[?],f32> -> tensor<?xf32>
  %x = torch_c.to_builtin_tensor %v : !torch.vtensor<[?],f32> -> tensor<?xf32>
  // CHECK-NEXT: flow.tensor.transfer %0 : tensor<?xf32>{%arg1} to #hal.device.promise<@d1>
  %0 = flow.tensor.transfer %x : tensor<?xf32>{%n} to #hal.device.affinity<@"d1">
  // CHECK-NEXT: flow.tensor.barrier %0 : tensor<?xf32>{%arg1} on #hal.device.promise<@d1>
  %1 = flow.tensor.barrier %x : tensor<?xf32>{%n} on #hal.device.promise<@d1>
  // CHECK-NEXT: flow.tensor.bitcast %0 : tensor<?xf32>{%arg1} -> tensor<2xcomplex<f32>>
  %2 = flow.tensor.bitcast %x : tensor<?xf32>{%n} -> tensor<2xcomplex<f32>>
  // CHECK-NEXT: flow.tensor.slice %0[%arg1 for %arg1] : tensor<?xf32>{%arg1} -> tensor<1xf32>
  %3 = flow.tensor.slice %x[%n for %n] : tensor<?xf32>{%n} -> tensor<1xf32>
  // CHECK-NEXT: flow.tensor.update %4, %0[%arg1] : tensor<1xf32> -> %0 as tensor<?xf32>{%arg1}
  %4 = flow.tensor.update %3, %x[%n] : tensor<1xf32> -> %x as tensor<?xf32>{%n}
  // CHECK-NEXT: flow.tensor.splat %arg2 : tensor<?xf32>{%arg1}
  %5 = flow.tensor.splat %s : tensor<?xf32>{%n}
  // CHECK-NEXT: flow.tensor.empty : tensor<2xf32>
  %6 = flow.tensor.empty : tensor<2xf32>
  // CHECK-NEXT: flow.tensor.constant dense<1> : tensor<2xi32>
  %7 = flow.tensor.constant dense<1> : tensor<2xi32>
  // CHECK-NEXT: flow.tensor.load %0[%arg1] : tensor<?xf32>{%arg1}
  %8 = flow.tensor.load %x[%n] : tensor<?xf32>{%n}
  // CHECK-NEXT: flow.tensor.store %arg2, %0[%arg1] : tensor<?xf32>{%arg1}
  %9 = flow.tensor.store %s, %x[%n] : tensor<?xf32>{%n}
  // CHECK-NEXT: flow.tensor.trace "x" = [%0 : tensor<?xf32>{%arg1}, %4 : tensor<1xf32>]
  flow.tensor.trace "x" = [%x : tensor<?xf32>{%n}, %3 : tensor<1xf32>]
  // CHECK-NEXT: util.optimization_barrier %0 : tensor<?xf32>
  %10 = util.optimization_barrier %x : tensor<?xf32>
  return
}

#rows = affine_map<(m, k) -> (m, k)>

// CHECK-LABEL: @linalg_ext
func.func @linalg_ext(%x: tensor<4x4xf32>, %i: tensor<4xi32>, %j: tensor<4x4xi32>, %s: f32) {
  // CHECK-NEXT: iree_linalg_ext.gather dimension_map = [0] ins(%arg0, %arg1 : {{.+}}) outs(%arg0 : tensor<4x4xf32>) -> tensor<4x4xf32>
  %0 = iree_linalg_ext.gather dimension_map = [0] ins(%x, %i : tensor<4x4xf32>, tensor<4xi32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: iree_linalg_ext.attention <indexing_maps = [{{.+}}]> ins(%arg0, %arg0, %arg0, %arg3 :
  %1 = iree_linalg_ext.attention {indexing_maps = [#rows, #rows, #rows, affine_map<(m, k) -> ()>, #rows]}
      ins(%x, %x, %x, %s : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>, f32)
      outs(%x : tensor<4x4xf32>) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> tensor<4x4xf32>
  // CHECK: :2 = iree_linalg_ext.topk dimension(1) ins(%arg0 : tensor<4x4xf32>)
  %2:2 = iree_linalg_ext.topk dimension(1) ins(%x : tensor<4x4xf32>) outs(%x, %j : tensor<4x4xf32>, tensor<4x4xi32>) {
  ^bb0(%a: f32, %b: f32):
    %greater = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %greater : i1
  } -> tensor<4x4xf32>, tensor<4x4xi32>
  return
}

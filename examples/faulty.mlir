// A layer norm that lacks its epsilon, so that a constant row gives NaN. docs/debugging.md uses it.
!rows = !torch.vtensor<[2,4],f32>
!column = !torch.vtensor<[2,1],f32>

func.func @forward(%x: !rows, %mask: !rows) -> !rows {
  %one = torch.constant.int 1
  %true = torch.constant.bool true
  %none = torch.constant.none
  %gain = torch.vtensor.literal(dense_resource<norm.gain> : tensor<2x4xf32>) : !rows
  %axes = torch.prim.ListConstruct %one : (!torch.int) -> !torch.list<int>
  %mean = torch.aten.mean.dim %x, %axes, %true, %none
      : !rows, !torch.list<int>, !torch.bool, !torch.none -> !column
  %spread = torch.aten.std.dim %x, %axes, %true, %true
      : !rows, !torch.list<int>, !torch.bool, !torch.bool -> !column
  %centred = torch.aten.sub.Tensor %x, %mean, %one : !rows, !column, !torch.int -> !rows
  %normal = torch.aten.div.Tensor %centred, %spread : !rows, !column -> !rows
  %scaled = torch.aten.mul.Tensor %normal, %gain : !rows, !rows -> !rows
  return %scaled : !rows
}

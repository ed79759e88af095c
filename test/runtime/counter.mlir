// Counts its calls, in a weight.
!count = !torch.tensor<[],f32>

func.func @count() -> !count {
  %count = torch.tensor.literal(dense_resource<count> : tensor<f32>) : !count
  %one = torch.constant.int 1
  %0 = torch.aten.add_.Scalar %count, %one, %one : !count, !torch.int, !torch.int -> !count
  return %0 : !count
}

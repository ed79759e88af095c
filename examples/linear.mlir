// relu(linear(x, weight, bias)), which docs/architecture.md follows from the op to its tile.
func.func @main(%x: !torch.vtensor<[64,256],f32>) -> !torch.vtensor<[64,512],f32> {
  %weight = torch.vtensor.literal(dense_resource<weight> : tensor<512x256xf32>) : !torch.vtensor<[512,256],f32>
  %bias = torch.vtensor.literal(dense_resource<bias> : tensor<512xf32>) : !torch.vtensor<[512],f32>
  %sums = torch.aten.linear %x, %weight, %bias : !torch.vtensor<[64,256],f32>, !torch.vtensor<[512,256],f32>, !torch.vtensor<[512],f32> -> !torch.vtensor<[64,512],f32>
  %result = torch.aten.relu %sums : !torch.vtensor<[64,512],f32> -> !torch.vtensor<[64,512],f32>
  return %result : !torch.vtensor<[64,512],f32>
}

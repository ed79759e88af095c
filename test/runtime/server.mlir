// The functions that ApiTest.cpp calls.
!rows = !torch.vtensor<[?,64],f32>
!weight = !torch.vtensor<[64,96],f32>
!table = !torch.tensor<[4,3],f32>
!vector = !torch.vtensor<[?],f32>

func.func @forward(%rows: !rows) -> !torch.vtensor<[?,96],f32> {
  %w = torch.vtensor.literal(dense_resource<weight> : tensor<64x96xf32>) : !weight
  %0 = torch.aten.mm %rows, %w : !rows, !weight -> !torch.vtensor<[?,96],f32>
  %1 = torch.aten.relu %0 : !torch.vtensor<[?,96],f32> -> !torch.vtensor<[?,96],f32>
  return %1 : !torch.vtensor<[?,96],f32>
}

func.func @add_and_look_up(%ids: !torch.vtensor<[?],si64>, %table: !table) -> !torch.tensor {
  %one = torch.constant.int 1
  %zero = torch.constant.int 0
  %0 = torch.aten.add_.Scalar %table, %one, %one : !table, !torch.int, !torch.int -> !table
  %1 = torch.aten.index_select %table, %zero, %ids : !table, !torch.int, !torch.vtensor<[?],si64> -> !torch.tensor
  return %1 : !torch.tensor
}

func.func @outer(%x: !vector) -> !torch.vtensor<[?,?],f32> {
  %0 = torch.aten.outer %x, %x : !vector, !vector -> !torch.vtensor<[?,?],f32>
  return %0 : !torch.vtensor<[?,?],f32>
}

func.func @scalars(%nothing: !torch.none, %n: !torch.int) -> (!torch.int, !torch.none) {
  %0 = torch.aten.mul.int %n, %n : !torch.int, !torch.int -> !torch.int
  return %0, %nothing : !torch.int, !torch.none
}

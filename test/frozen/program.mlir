// The source of the frozen files. Between them, its functions use most of what a plan can hold.
!rows = !torch.vtensor<[?,16],f32>
!product = !torch.vtensor<[?,40],f32>
!weight = !torch.vtensor<[16,40],f32>
!vector = !torch.vtensor<[?],f32>
!ids = !torch.vtensor<[?],si64>
!table = !torch.tensor<[4],f32>
!three = !torch.vtensor<[3],f32>
!count = !torch.tensor<[],f32>
!number = !torch.vtensor<[],f32>

// rows @ weight, where weight[i, j] = (i + 2 * j) % 7 - 3.
func.func @forward(%rows: !rows) -> !product {
  %weight = torch.vtensor.literal(dense_resource<weight> : tensor<16x40xf32>) : !weight
  %0 = torch.aten.mm %rows, %weight : !rows, !weight -> !product
  return %0 : !product
}

// x * [1, 10, 100] * factor.
func.func @scale(%x: !three, %factor: !torch.float) -> !three {
  %gains = torch.vtensor.literal(dense<[1.0, 10.0, 100.0]> : tensor<3xf32>) : !three
  %0 = torch.aten.mul.Tensor %x, %gains : !three, !three -> !three
  %1 = torch.aten.mul.Scalar %0, %factor : !three, !torch.float -> !three
  return %1 : !three
}

// Counts its calls, in a weight that starts at 100.
func.func @count() -> !count {
  %count = torch.tensor.literal(dense_resource<count> : tensor<f32>) : !count
  %one = torch.constant.int 1
  %0 = torch.aten.add_.Scalar %count, %one, %one : !count, !torch.int, !torch.int -> !count
  return %0 : !count
}

// found = table[ids]; table += 1.
func.func @look_up(%table: !table, %ids: !ids) -> !torch.tensor {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %found = torch.aten.index_select %table, %zero, %ids : !table, !torch.int, !ids -> !torch.tensor
  %0 = torch.aten.add_.Scalar %table, %one, %one : !table, !torch.int, !torch.int -> !table
  return %found : !torch.tensor
}

// Halves x until its sum is at most 1.
func.func @halve(%x: !vector) -> !vector {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %forever = torch.constant.int 9223372036854775807
  %0 = torch.prim.Loop %forever, %true, init(%x) {
  ^bb0(%i: !torch.int, %old: !vector):
    %new = torch.aten.div.Scalar %old, %two : !vector, !torch.int -> !vector
    %sum = torch.aten.sum %new, %none : !vector, !torch.none -> !number
    %isLarge = torch.aten.gt.Scalar %sum, %one : !number, !torch.int -> !torch.vtensor<[],i1>
    %goesOn = torch.aten.Bool.Tensor %isLarge : !torch.vtensor<[],i1> -> !torch.bool
    torch.prim.Loop.condition %goesOn, iter(%new : !vector)
  } : (!torch.int, !torch.bool, !vector) -> !vector
  return %0 : !vector
}

// Draws three random numbers.
func.func @roll() -> !three {
  %none = torch.constant.none
  %three = torch.constant.int 3
  %sizes = torch.prim.ListConstruct %three : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.rand %sizes, %none, %none, %none, %none
      : !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !three
  return %0 : !three
}

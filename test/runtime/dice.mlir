// Draws four random numbers.
!dice = !torch.vtensor<[4],f32>

func.func @roll() -> !dice {
  %none = torch.constant.none
  %four = torch.constant.int 4
  %sizes = torch.prim.ListConstruct %four : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.rand %sizes, %none, %none, %none, %none
      : !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !dice
  return %0 : !dice
}

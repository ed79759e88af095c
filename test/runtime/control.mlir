// Loops, faults and state that is replaced, for DeviceTest.cpp.
!vector = !torch.vtensor<[?],f32>
!ids = !torch.vtensor<[?],si64>
!mutable = !torch.tensor<[?],f32>
!number = !torch.vtensor<[],f32>

torch.global_slot "private" @history : !torch.tensor {
  %0 = torch.tensor.literal(dense<[-1.0]> : tensor<1xf32>) : !torch.tensor
  torch.global_slot.init %0 : !torch.tensor
}

// while x.sum() > 1: x = x / 2. It also returns the number of steps.
func.func @halve(%x: !vector) -> (!vector, !torch.int) {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %forever = torch.constant.int 9223372036854775807
  %0:2 = torch.prim.Loop %forever, %true, init(%x, %zero) {
  ^bb0(%i: !torch.int, %old: !vector, %steps: !torch.int):
    %new = torch.aten.div.Scalar %old, %two : !vector, !torch.int -> !vector
    %sum = torch.aten.sum %new, %none : !vector, !torch.none -> !number
    %isLarge = torch.aten.gt.Scalar %sum, %one : !number, !torch.int -> !torch.vtensor<[],i1>
    %goesOn = torch.aten.Bool.Tensor %isLarge : !torch.vtensor<[],i1> -> !torch.bool
    %next = torch.aten.add.int %steps, %one : !torch.int, !torch.int -> !torch.int
    torch.prim.Loop.condition %goesOn, iter(%new, %next : !vector, !torch.int)
  } : (!torch.int, !torch.bool, !vector, !torch.int) -> (!vector, !torch.int)
  return %0#0, %0#1 : !vector, !torch.int
}

// for _ in range(steps): x = x[ids][1:]. The size of x changes, and no value is read back.
func.func @shuffle(%x: !vector, %ids: !ids, %steps: !torch.int) -> !vector {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %0 = torch.prim.Loop %steps, %true, init(%x) {
  ^bb0(%i: !torch.int, %old: !vector):
    %found = torch.aten.index_select %old, %zero, %ids : !vector, !torch.int, !ids -> !vector
    %new = torch.aten.slice.Tensor %found, %zero, %one, %none, %one
        : !vector, !torch.int, !torch.int, !torch.none, !torch.int -> !vector
    torch.prim.Loop.condition %true, iter(%new : !vector)
  } : (!torch.int, !torch.bool, !vector) -> !vector
  return %0 : !vector
}

// found = x[ids]; x += 1; history = cat(history, found)
func.func @remember(%x: !mutable, %ids: !ids) -> !torch.tensor {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %found = torch.aten.index_select %x, %zero, %ids : !mutable, !torch.int, !ids -> !torch.tensor
  %0 = torch.aten.add_.Scalar %x, %one, %one : !mutable, !torch.int, !torch.int -> !mutable
  %old = torch.global_slot.get @history : !torch.tensor
  %both = torch.prim.ListConstruct %old, %found : (!torch.tensor, !torch.tensor) -> !torch.list<tensor>
  %new = torch.aten.cat %both, %zero : !torch.list<tensor>, !torch.int -> !torch.tensor
  torch.global_slot.set @history = %new : !torch.tensor
  return %new : !torch.tensor
}

// Ops to which torch-mlir's pipeline gives another meaning than PyTorch's.
// RUN: rushlight run %s --function=bags --input="2x1xf32=1 10" --input="3xi64=0 1 1" --input=1xi64=0 \
// RUN:   | FileCheck %s --check-prefix=BAGS
// RUN: rushlight run %s --function=resize --input="1x1x4xf32=0 1 2 3" | FileCheck %s --check-prefix=RESIZE

!table = !torch.vtensor<[2,1],f32>
!sum = !torch.vtensor<[1,1],f32>
!none = !torch.vtensor<[0],si64>
!one = !torch.vtensor<[1],si64>
!three = !torch.vtensor<[3],si64>

// Only the second pads, with the last row.
// BAGS: 1x1xf32=[21]
// BAGS: 0xi64=
// BAGS: 1x1xf32=[1]
func.func @bags(%table: !table, %rows: !three, %starts: !one) -> (!sum, !none, !sum) {
  %no = torch.constant.bool false
  %none = torch.constant.none
  %sum = torch.constant.int 0
  %last = torch.constant.int -1
  %0:4 = torch.aten.embedding_bag.padding_idx %table, %rows, %starts, %no, %sum, %no, %none, %no, %last
      : !table, !three, !one, !torch.bool, !torch.int, !torch.bool, !torch.none, !torch.bool, !torch.int
      -> !sum, !none, !one, !one
  %1:4 = torch.aten.embedding_bag.padding_idx %table, %rows, %starts, %no, %sum, %no, %none, %no, %last
      : !table, !three, !one, !torch.bool, !torch.int, !torch.bool, !torch.none, !torch.bool, !torch.int
      -> !sum, !three, !one, !one
  return %0#0, %0#1, %1#0 : !sum, !none, !sum
}

// A scale of 6 / 4 would give 0 0 1 2 2 3.
// RESIZE: 0 0 1 1 2 2
func.func @resize(%x: !torch.vtensor<[1,1,4],f32>) -> !torch.vtensor {
  %none = torch.constant.none
  %scale = torch.constant.float 1.7
  %scales = torch.prim.ListConstruct %scale : (!torch.float) -> !torch.list<float>
  %0 = torch.aten.__interpolate.size_list_scale_list %x, %none, %scales
      : !torch.vtensor<[1,1,4],f32>, !torch.none, !torch.list<float> -> !torch.vtensor
  return %0 : !torch.vtensor
}

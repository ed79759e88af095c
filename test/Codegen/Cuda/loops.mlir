// How each kind of loop runs on a GPU.
// RUN: rushlight-opt %s --split-input-file --rushlight-pipeline="to=loops gpu=sm_80" --rushlight-print-schedules | FileCheck %s
// RUN: rushlight-opt %s --split-input-file --rushlight-pipeline="to=loops gpu=sm_80 optimize=false" --rushlight-print-schedules | FileCheck %s --check-prefix=PLAIN

// PLAIN-NOT: {{elementwise|transpose|scan}}
// PLAIN: plain
// PLAIN-NOT: {{elementwise|transpose|scan}}

// A row stays in the registers of its team.
// CHECK-LABEL: rushlight.loop0
// CHECK-NEXT: rows: teams of 256, with 2 x 8 elements a thread
!x = !torch.vtensor<[4096,4096],bf16>
func.func @rows(%x: !x) -> !x {
  %one = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %one, %none : !x, !torch.int, !torch.none -> !x
  return %0 : !x
}

// -----

// Each launch chooses by the length of its rows.
// CHECK-LABEL: rushlight.loop0
// CHECK-NEXT: rows: teams of 32, {{.*}}, if
// CHECK-NEXT: rows: teams of 256, {{.*}}, if
!x = !torch.vtensor<[?,?],f32>
func.func @symbolic_rows(%x: !x) -> !x {
  %one = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %one, %none : !x, !torch.int, !torch.none -> !x
  return %0 : !x
}

// -----

// CHECK-LABEL: rushlight.loop0
// CHECK-NEXT: columns: teams of 32, with {{.}} x 4 elements a thread
!x = !torch.vtensor<[512,2048],f32>
func.func @columns(%x: !x) -> !x {
  %zero = torch.constant.int 0
  %none = torch.constant.none
  %0 = torch.aten.softmax.int %x, %zero, %none : !x, !torch.int, !torch.none -> !x
  return %0 : !x
}

// -----

// CHECK-LABEL: rushlight.loop0
// CHECK-NEXT: transpose: tiles of 256 x 4
!x = !torch.vtensor<[3,50176],f32>
!y = !torch.vtensor<[50176,3],f32>
func.func @planes_to_pixels(%x: !x) -> !y {
  %0 = torch.aten.t %x : !x -> !y
  return %0 : !y
}

// -----

// CHECK-LABEL: rushlight.loop0
// CHECK-NEXT: totals of parts: teams of 256
// CHECK-NEXT: scan: teams of 256
!x = !torch.vtensor<[1000000],f32>
func.func @long_scan(%x: !x) -> !x {
  %zero = torch.constant.int 0
  %none = torch.constant.none
  %0 = torch.aten.cumsum %x, %zero, %none : !x, !torch.int, !torch.none -> !x
  return %0 : !x
}

// What the PTX of a loop's accesses and arithmetic must be.
// RUN: rushlight-opt %s --split-input-file --rushlight-pipeline=gpu=sm_80 --rushlight-print-assembly | FileCheck %s

// Aligned elements move 16 bytes at a time, with offsets of 32 bits.
// CHECK: .version 8.0
// CHECK-NEXT: .target sm_80
// CHECK-LABEL: .entry rushlight_loop0_0(
// CHECK: mul.wide.u32
// CHECK: ld.global.nc.v4.b32
// CHECK-NOT: ld.global
// CHECK: st.global.v4.b32
// CHECK-NOT: st.global
!x = !torch.vtensor<[64,512],bf16>
func.func @aligned(%x: !x) -> !x {
  %0 = torch.aten.mul.Tensor %x, %x : !x, !x -> !x
  return %0 : !x
}

// -----

// A slice from an odd place is read one element at a time.
// CHECK-LABEL: .entry rushlight_loop0_0(
// CHECK-NOT: ld.global.nc.v
// CHECK: ld.global.nc.b32
// CHECK-NOT: ld.global.nc.v
// CHECK: ret;
!x = !torch.vtensor<[1025],f32>
!y = !torch.vtensor<[1024],f32>
func.func @misaligned(%x: !x) -> !y {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %end = torch.constant.int 1025
  %0 = torch.aten.slice.Tensor %x, %zero, %one, %end, %one : !x, !torch.int, !torch.int, !torch.int, !torch.int -> !y
  %1 = torch.aten.neg %0 : !y -> !y
  return %1 : !y
}

// -----

// Each op rounds as IEEE 754 says, and is marked so that the driver fuses none with the next.
// CHECK-LABEL: .entry rushlight_loop0_0(
// CHECK: mul.rn.f32
// CHECK-NEXT: add.rn.f32
// CHECK-NEXT: sqrt.rn.f32
// CHECK-NEXT: div.rn.f32
!x = !torch.vtensor<[1],f32>
func.func @rounding(%x: !x) -> !x {
  %one = torch.constant.int 1
  %0 = torch.aten.mul.Tensor %x, %x : !x, !x -> !x
  %1 = torch.aten.add.Tensor %0, %x, %one : !x, !x, !torch.int -> !x
  %2 = torch.aten.sqrt %1 : !x -> !x
  %3 = torch.aten.div.Tensor %2, %x : !x, !x -> !x
  return %3 : !x
}

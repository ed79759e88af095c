// RUN: rushlight-opt %s --rushlight-pipeline=gpu=sm_90 --rushlight-print-assembly | FileCheck %s --check-prefix=KNOWN
// RUN: rushlight-opt %s --rushlight-pipeline=gpu=sm_121 --rushlight-print-assembly | FileCheck %s --check-prefix=KNOWN
// RUN: not rushlight-opt %s --rushlight-pipeline=gpu=sm_75 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: not rushlight-opt %s --rushlight-pipeline=gpu=hopper 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// KNOWN: .version 8.0
// KNOWN-NEXT: .target sm_90
// OLD: error: the GPU 'sm_75' is too old: Rushlight needs sm_80 or later
// UNKNOWN: error: unknown GPU 'hopper'. Name its architecture, as in sm_80 or sm_90
!x = !torch.vtensor<[4],f32>
func.func @main(%x: !x) -> !x {
  %0 = torch.aten.neg %x : !x -> !x
  return %0 : !x
}

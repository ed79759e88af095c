// With no pipeline, old ops get the names and operands of today.
// RUN: rushlight-opt %s | FileCheck %s
// CHECK:      %[[MODE:.+]] = torch.constant.str "none"
// CHECK-NEXT: torch.aten.gelu %arg0, %[[MODE]]
// CHECK-NEXT: torch.aten.fill.Scalar %
// CHECK-NEXT: torch.aten.zero %

// RUN: not rushlight-opt %s -pass-pipeline='builtin.module(torch-backend-to-tosa-backend-pipeline{require-full-tosa-conversion=false})' 2>&1 | FileCheck %s --check-prefix=TOSA
// TOSA: rushlight-opt '{{.*}}other-pipelines.mlir' --torch-function-to-torch-backend-pipeline | torch-mlir-opt -pass-pipeline='builtin.module(torch-backend-to-tosa-backend-pipeline{require-full-tosa-conversion=false})'
// RUN: not rushlight-opt %s --torch-backend-to-mhlo-backend-pipeline 2>&1 | FileCheck %s --check-prefix=HLO
// HLO: | torch-mlir-opt -pass-pipeline='builtin.module(torch-backend-to-stablehlo-backend-pipeline)'

// RUN: not rushlight-opt %s --torch-function-to-torch-backend-pipeline=extra-library=a.mlir 2>&1 | FileCheck %s --check-prefix=LIBRARY
// LIBRARY: error: extra-library is not supported
// RUN: not rushlight-opt %s --torch-function-to-torch-backend-pipeline=allow-non-finites=false 2>&1 | FileCheck %s --check-prefix=FINITE
// FINITE: error: allow-non-finites=false is not supported

!vector = !torch.vtensor<[2],f32>
func @old(%x: !vector, %n: !torch.int) -> !vector {
  %0 = torch.aten.gelu %x : !vector -> !vector
  %1 = torch.pseudo.aten.fill.Scalar %0, %n : !vector, !torch.int -> !vector
  %2 = torch.aten.zero.functional %1 : !vector -> !vector
  return %2 : !vector
}

// With no pipeline, old ops get the names and operands of today.
// RUN: rushlight-opt %s | FileCheck %s
// CHECK:      %[[MODE:.+]] = torch.constant.str "none"
// CHECK-NEXT: torch.aten.gelu %arg0, %[[MODE]]
// CHECK-NEXT: torch.aten.fill.Scalar %
// CHECK-NEXT: torch.aten.zero %

// RUN: not rushlight-opt %s --torch-backend-to-tosa-backend-pipeline=disabled-patterns=a 2>&1 | FileCheck %s --check-prefix=PATTERNS
// PATTERNS: error: enabled-patterns and disabled-patterns are not supported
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

// RUN: rushlight-opt %s --pass-pipeline='builtin.module(symbol-dce)' | FileCheck %s
// CHECK-NOT: @unused
// CHECK: @used

// A failure leaves the output file as it was.
// RUN: echo kept > %t
// RUN: not rushlight-opt %t.missing -o %t 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: not rushlight-opt %s --verify-roundtrip -o %t 2>&1 | FileCheck %s --check-prefix=FLAG
// RUN: not rushlight-opt %t -o %t
// RUN: grep kept %t
// MISSING: error: cannot open input file
// FLAG: error: {{.*}}--verify-roundtrip are not supported

func.func private @unused()
func.func @used() {
  return
}

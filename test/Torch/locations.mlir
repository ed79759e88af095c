A title, which moves no line number.
// RUN: rushlight-opt %s --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK: @f(%arg0: !torch.int loc("{{.*}}locations.mlir":[[@LINE+1]]:9))
func @f(%n: !torch.int loc(#loc7)) {
  // CHECK-NEXT: torch.constant.none loc("{{.*}}locations.mlir":[[@LINE+1]]:8)
  %0 = torch.constant.none
  // CHECK-NEXT: loc(fused["{{.*}}locations.mlir":[[@LINE+1]]:8, "model.py":41:12])
  %1 = torch.constant.int 1 loc(#loc1)
  // CHECK-NEXT: torch.constant.int 2 loc("{{.*}}locations.mlir":[[@LINE+2]]:8)
  // CHECK-NEXT: return loc("{{.*}}locations.mlir":[[@LINE+1]]:41)
  %2 = torch.constant.int 2 loc(#loc99) return
}
#loc1 = loc("model.py":41:12)

// A bf16 matmul uses AMX where the target has it, and nothing else does.
// DEFINE: %{options} =
// DEFINE: %{assemble} = rushlight-opt %s --rushlight-pipeline="from=core %{options}" --rushlight-print-assembly

// REDEFINE: %{options} = cpu=sapphirerapids
// RUN: %{assemble} | FileCheck %s
// REDEFINE: %{options} = cpu=cooperlake
// RUN: %{assemble} | FileCheck %s --check-prefix=DOT --implicit-check-not=%%tmm
// REDEFINE: %{options} = cpu=cascadelake
// RUN: %{assemble} | FileCheck %s --check-prefix=PLAIN --implicit-check-not=%%tmm
// REDEFINE: %{options} = cpu=sapphirerapids optimize=false
// RUN: %{assemble} | FileCheck %s --check-prefix=PLAIN --implicit-check-not=%%tmm

// A step loads each of its four operands once, and the sums stay in their registers.
// CHECK: ldtilecfg
// CHECK: tdpbf16ps %tmm6, %tmm4, %tmm0
// CHECK-NOT: %tmm
// CHECK: tileloadd {{.*}}, %tmm7
// CHECK-NOT: %tmm
// CHECK: tdpbf16ps %tmm7, %tmm4, %tmm1
// CHECK-NOT: %tmm
// CHECK: tileloadd {{.*}}, %tmm5
// CHECK-NOT: %tmm
// CHECK: tdpbf16ps %tmm6, %tmm5, %tmm2
// CHECK-NOT: %tmm
// CHECK: tdpbf16ps %tmm7, %tmm5, %tmm3
// DOT: vdpbf16ps
// PLAIN: vfmadd

!operand = !core.tensor<[192, 192], bf16>
!product = !core.tensor<[192, 192], f32>
func.func @main(%a: !operand, %b: !operand) -> !product {
  %0 = core.matmul %a, %b : (!operand, !operand) -> !product
  return %0 : !product
}

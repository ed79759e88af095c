// Each target gets a tile that fills its registers, and the loop over the depth spills none.
// DEFINE: %{cpu} =
// DEFINE: %{assemble} = rushlight-opt %s --rushlight-pipeline="from=core cpu=%{cpu}" --rushlight-print-assembly

// REDEFINE: %{cpu} = x86-64-v4
// RUN: %{assemble} | FileCheck %s --check-prefixes=TILE,AVX512
// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{assemble} | FileCheck %s --check-prefixes=TILE,AVX2
// REDEFINE: %{cpu} = neoverse-n1
// RUN: %{assemble} | FileCheck %s --check-prefixes=TILE,NEON
// RUN: %{assemble} | sed -n '/tile[0-9]*:/,/\.size/p' | not grep 'q[0-9]*, \[sp'
// REDEFINE: %{cpu} = x86-64-v4
// RUN: %{assemble} | sed -n '/tile[0-9]*:/,/\.size/p' | not grep 'mm.*(%%rsp)'
// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{assemble} | sed -n '/tile[0-9]*:/,/\.size/p' | not grep 'mm.*(%%rsp)'

// Four steps of six rows by four vectors, or by two.
// TILE: rushlight.matmul0.tile{{[0-9]+}}:
// AVX512-COUNT-96: vfmadd{{.*}}%zmm
// AVX2-COUNT-48: vfmadd{{.*}}%ymm
// NEON-COUNT-96: fmla v{{[0-9]+}}.4s
// TILE-NOT: {{vfmadd|fmla}}

!m = !core.tensor<[192, 192], f32>
func.func @main(%a: !m, %b: !m) -> !m {
  %0 = core.matmul %a, %b : (!m, !m) -> !m
  return %0 : !m
}

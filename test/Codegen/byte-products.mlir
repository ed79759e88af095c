// A matmul of bytes uses the best dot product of each CPU, with its signs matched to that.
// DEFINE: %{cpu} =
// DEFINE: %{assemble} = rushlight-opt %s --rushlight-pipeline="from=core cpu=%{cpu}" --rushlight-print-assembly

// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{assemble} | FileCheck %s --check-prefix=AVX2 --implicit-check-not=vpmaddubsw
// REDEFINE: %{cpu} = cascadelake
// RUN: %{assemble} | FileCheck %s --check-prefix=VNNI
// REDEFINE: %{cpu} = sapphirerapids
// RUN: %{assemble} | FileCheck %s --check-prefix=AMX
// REDEFINE: %{cpu} = neoverse-n1
// RUN: %{assemble} | FileCheck %s --check-prefix=DOTPROD
// REDEFINE: %{cpu} = neoverse-v1
// RUN: %{assemble} | FileCheck %s --check-prefix=I8MM

// AVX2: vpmaddwd
// VNNI: vpdpbusd
// AMX: tdpbssd
// DOTPROD: sdot
// I8MM: smmla

!operand = !core.tensor<[192, 192], i8>
!product = !core.tensor<[192, 192], i32>
func.func @main(%a: !operand, %b: !operand) -> !product {
  %0 = core.matmul %a, %b : (!operand, !operand) -> !product
  return %0 : !product
}

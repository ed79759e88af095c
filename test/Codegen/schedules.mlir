// How each kind of matmul runs on each kind of CPU. Measure the speed before changing a line.
// DEFINE: %{cpu} =
// DEFINE: %{print} = rushlight-opt %s --split-input-file --rushlight-pipeline="to=loops cpu=%{cpu}" --rushlight-print-schedules

// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{print} | FileCheck %s --match-full-lines --check-prefixes=CHECK,AVX2
// REDEFINE: %{cpu} = x86-64-v4
// RUN: %{print} | FileCheck %s --match-full-lines --check-prefixes=CHECK,AVX512
// REDEFINE: %{cpu} = sapphirerapids
// RUN: %{print} | FileCheck %s --match-full-lines --check-prefixes=CHECK,AMX
// REDEFINE: %{cpu} = neoverse-n1
// RUN: %{print} | FileCheck %s --match-full-lines --check-prefixes=CHECK,NEON

// A large matmul of two arguments is cut into blocks, and copies each panel ahead.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=6x16 block=414x1024 group=79 left=in-place right=copied-ahead prefetch=list epilogue=memory
// AVX512-NEXT: fma-tiles tile=6x64 block=684x1024 group=23 left=in-place right=copied-ahead prefetch=list epilogue=memory
// AMX-NEXT: fma-tiles tile=6x64 block=684x1024 group=32 left=in-place right=copied-ahead prefetch=list epilogue=memory
// NEON-NEXT: fma-tiles tile=6x16 block=684x1024 group=95 left=in-place right=copied-ahead prefetch=list epilogue=memory
!x = !torch.vtensor<[2048,2048],f32>
!w = !torch.vtensor<[2048,2048],f32>
!y = !torch.vtensor<[2048,2048],f32>
func.func @main(%x: !x, %w: !w) -> !y {
  %y = torch.aten.mm %x, %w : !x, !w -> !y
  return %y : !y
}

// -----

// A transposed left operand, as in a weight's gradient.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=6x16 block=768x512 group=42 left=transposed right=copied-ahead prefetch=list epilogue=registers
// AVX512-NEXT: fma-tiles tile=6x64 block=768x512 group=21 left=transposed right=copied-ahead prefetch=list epilogue=registers
// AMX-NEXT: fma-tiles tile=6x64 block=768x512 group=42 left=transposed right=copied-ahead prefetch=list epilogue=registers
// NEON-NEXT: fma-tiles tile=6x16 block=768x512 group=85 left=transposed right=copied-ahead prefetch=list epilogue=registers
!x = !torch.vtensor<[512,768],f32>
!xt = !torch.vtensor<[768,512],f32>
!w = !torch.vtensor<[512,3072],f32>
!y = !torch.vtensor<[768,3072],f32>
func.func @main(%x: !x, %w: !w) -> !y {
  %xt = torch.aten.t %x : !x -> !xt
  %y = torch.aten.mm %xt, %w : !xt, !w -> !y
  return %y : !y
}

// -----

// Many rows stream past a small weight in short blocks.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=6x16 block=48x64 group=4 left=in-place right=packed prefetch=panel+result epilogue=registers
// AVX512-NEXT: fma-tiles tile=6x64 block=48x64 group=1 left=in-place right=packed prefetch=panel+result epilogue=registers
// AMX-NEXT: fma-tiles tile=6x64 block=48x64 group=1 left=in-place right=packed prefetch=panel+result epilogue=registers
// NEON-NEXT: fma-tiles tile=6x16 block=48x64 group=4 left=in-place right=packed prefetch=panel+result epilogue=registers
!x = !torch.vtensor<[4096,64],f32>
!w = !torch.vtensor<[64,64],f32>
!y = !torch.vtensor<[4096,64],f32>
func.func @main(%x: !x) -> !y {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<64x64xf32>) : !w
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// One row streams a wide, row-major operand from memory.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=1x16 block=1x8 group=256 left=in-place right=in-place,streamed prefetch=list epilogue=memory
// AVX512-NEXT: fma-tiles tile=1x64 block=1x16 group=64 left=in-place right=in-place,streamed prefetch=list epilogue=memory
// AMX-NEXT: fma-tiles tile=1x64 block=1x16 group=64 left=in-place right=in-place,streamed prefetch=list epilogue=memory
// NEON-NEXT: fma-tiles tile=1x16 block=1x8 group=256 left=in-place right=in-place,streamed prefetch=list epilogue=memory
!x = !torch.vtensor<[1,4096],f32>
!w = !torch.vtensor<[4096,4096],f32>
!y = !torch.vtensor<[1,4096],f32>
func.func @main(%x: !x, %w: !w) -> !y {
  %y = torch.aten.mm %x, %w : !x, !w -> !y
  return %y : !y
}

// -----

// A bf16 weight is packed for AMX. Elsewhere it is widened once for many tiles.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=6x16 block=258x1024 group=127 left=in-place right=widened prefetch=panel+result epilogue=memory
// AVX512-NEXT: fma-tiles tile=6x64 block=516x1024 group=31 left=in-place right=widened prefetch=panel+result epilogue=memory
// AMX-NEXT: amx-tiles tile=32x32 block=256x2048 group=64 left=copied right=packed prefetch=panel epilogue=memory
// NEON-NEXT: fma-tiles tile=6x16 block=516x1024 group=127 left=in-place right=widened prefetch=panel+result epilogue=memory
!x = !torch.vtensor<[512,2048],bf16>
!w = !torch.vtensor<[2048,2048],bf16>
!y = !torch.vtensor<[512,2048],bf16>
func.func @main(%x: !x) -> !y {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<2048x2048xbf16>) : !w
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// A few static rows meet a weight that is an argument as dot products, even beside AMX.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: dot-products tile=4x16 block=4x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: dot-products tile=4x64 block=4x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AMX-NEXT: dot-products tile=4x64 block=4x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// NEON-NEXT: dot-products tile=4x16 block=4x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
!x = !torch.vtensor<[4,4096],bf16>
!w = !torch.vtensor<[4096,4096],bf16>
!y = !torch.vtensor<[4,4096],bf16>
func.func @main(%x: !x, %w: !w) -> !y {
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// Symbolic rows get those too.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: if rows == 1: dot-products tile=1x16 block=1x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// AVX2-NEXT: if rows <= 2: dot-products tile=2x16 block=2x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// AVX2-NEXT: if rows <= 8: dot-products tile=8x16 block=8x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// AVX2-NEXT: fma-tiles tile=6x16 block=510x1024 group=64 left=copied right=copied prefetch=list epilogue=memory
// AVX512-NEXT: if rows == 1: dot-products tile=1x64 block=1x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: if rows <= 2: dot-products tile=2x64 block=2x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: if rows <= 8: dot-products tile=8x64 block=8x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: fma-tiles tile=6x64 block=1020x1024 group=16 left=copied right=copied prefetch=list epilogue=memory
// AMX-NEXT: if rows == 1: dot-products tile=1x64 block=1x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AMX-NEXT: if rows <= 2: dot-products tile=2x64 block=2x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AMX-NEXT: if rows <= 8: dot-products tile=8x64 block=8x4096 group=64 left=copied right=in-place prefetch=none epilogue=memory
// AMX-NEXT: amx-tiles tile=32x32 block=256x2048 group=128 left=copied right=copied prefetch=none epilogue=memory
// NEON-NEXT: if rows == 1: dot-products tile=1x16 block=1x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// NEON-NEXT: if rows <= 2: dot-products tile=2x16 block=2x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// NEON-NEXT: if rows <= 8: dot-products tile=8x16 block=8x4096 group=256 left=copied right=in-place prefetch=none epilogue=memory
// NEON-NEXT: fma-tiles tile=6x16 block=1020x1024 group=64 left=copied right=copied prefetch=list epilogue=memory
!x = !torch.vtensor<[?,4096],bf16>
!w = !torch.vtensor<[4096,4096],bf16>
!y = !torch.vtensor<[?,4096],bf16>
func.func @main(%x: !x, %w: !w) -> !y {
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// Symbolic rows with a packed weight need only one schedule.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: fma-tiles tile=6x16 block=510x1024 group=64 left=in-place right=packed prefetch=panel+result epilogue=memory
// AVX512-NEXT: fma-tiles tile=6x64 block=1020x1024 group=16 left=in-place right=packed prefetch=panel+result epilogue=memory
// AMX-NEXT: fma-tiles tile=6x64 block=1020x1024 group=16 left=in-place right=packed prefetch=panel+result epilogue=memory
// NEON-NEXT: fma-tiles tile=6x16 block=1020x1024 group=64 left=in-place right=packed prefetch=panel+result epilogue=memory
!x = !torch.vtensor<[?,1024],f32>
!w = !torch.vtensor<[1024,1024],f32>
!y = !torch.vtensor<[?,1024],f32>
func.func @main(%x: !x) -> !y {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<1024x1024xf32>) : !w
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// Symbolic rows with a quantised weight get block products.
// CHECK-LABEL: rushlight.matmul{{[0-9]+}}
// AVX2-NEXT: if rows == 1: block-products tile=1x16 block=1x1024 group=64 left=in-place right=in-place prefetch=none epilogue=memory
// AVX2-NEXT: if rows <= 6: block-products tile=6x16 block=6x1024 group=64 left=in-place right=in-place prefetch=none epilogue=memory
// AVX2-NEXT: fma-tiles tile=6x16 block=510x1024 group=64 left=in-place right=copied-ahead prefetch=list epilogue=memory
// AVX512-NEXT: if rows == 1: block-products tile=1x64 block=1x1024 group=16 left=in-place right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: if rows <= 6: block-products tile=6x64 block=6x1024 group=16 left=in-place right=in-place prefetch=none epilogue=memory
// AVX512-NEXT: fma-tiles tile=6x64 block=1020x1024 group=16 left=in-place right=copied-ahead prefetch=list epilogue=memory
// AMX-NEXT: if rows == 1: block-products tile=1x64 block=1x1024 group=16 left=in-place right=in-place prefetch=none epilogue=memory
// AMX-NEXT: if rows <= 6: block-products tile=6x64 block=6x1024 group=16 left=in-place right=in-place prefetch=none epilogue=memory
// AMX-NEXT: fma-tiles tile=6x64 block=1020x1024 group=16 left=in-place right=copied-ahead prefetch=list epilogue=memory
// NEON-NEXT: if rows == 1: block-products tile=1x16 block=1x1024 group=64 left=in-place right=in-place prefetch=none epilogue=memory
// NEON-NEXT: if rows <= 6: block-products tile=6x16 block=6x1024 group=64 left=in-place right=in-place prefetch=none epilogue=memory
// NEON-NEXT: fma-tiles tile=6x16 block=1020x1024 group=64 left=in-place right=copied-ahead prefetch=list epilogue=memory
!x = !torch.vtensor<[?,1024],f32>
!w = !torch.vtensor<[1024,1024],f32>
!y = !torch.vtensor<[?,1024],f32>
func.func @main(%x: !x) -> !y {
  %codes = torch.vtensor.literal(dense_resource<codes> : tensor<1024x1024xsi8>) : !torch.vtensor<[1024,1024],si8>
  %scales = torch.vtensor.literal(dense_resource<scales> : tensor<1024x1xf32>) : !torch.vtensor<[1024,1],f32>
  %w = torch.aten.mul.Tensor %codes, %scales : !torch.vtensor<[1024,1024],si8>, !torch.vtensor<[1024,1],f32> -> !w
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !x, !w, !torch.none -> !y
  return %y : !y
}

// -----

// Attention with a symbolic number of queries.
// CHECK-LABEL: rushlight.attention{{[0-9]+}}
// AVX2-NEXT: if queries <= 4: streamed keys=1x16 values=1x32 block=4x128 sharing-heads=1
// AVX2-NEXT: flash keys=6x16 values=6x16 block=16x132 sharing-heads=1
// AVX512-NEXT: if queries <= 8: streamed keys=1x16 values=1x64 block=8x128 sharing-heads=1
// AVX512-NEXT: flash keys=8x32 values=8x32 block=32x128 sharing-heads=1
// AMX-NEXT: if queries <= 8: streamed keys=1x16 values=1x64 block=8x128 sharing-heads=1
// AMX-NEXT: flash keys=8x32 values=8x32 block=32x128 sharing-heads=1
// NEON-NEXT: if queries <= 2: streamed keys=1x16 values=1x32 block=2x128 sharing-heads=1
// NEON-NEXT: flash keys=8x8 values=8x8 block=8x128 sharing-heads=1
!q = !torch.vtensor<[1,8,?,64],f32>
!k = !torch.vtensor<[1,8,1024,64],f32>
func.func @main(%q: !q, %k: !k, %v: !k) -> !q {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %false = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %false, %none, %false
      : !q, !k, !k, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !q
  return %y : !q
}

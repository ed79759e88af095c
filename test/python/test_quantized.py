"""Matmuls with block-quantised weights. Codes and scales are whole or halves, so sums are exact."""

import platform
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness import Program
from kernel_listing import count_largest_temporary, get_forms, lower
from safetensors.numpy import load_file, save_file

CPUS = ["host", "x86-64-v3" if platform.machine() == "x86_64" else "generic"]
BLOCK, BLOCKS = 32, 9

KERNEL = """
!x = tensor<{declared}x9x32xf16>
!codes = tensor<{n}x9x32xi{bits}>
!stored = tensor<{n}x9x{bytes}xi8>
!scales = tensor<{n}x9xf16>
!weights = tensor<{n}x9x32xf16>
!y = tensor<{declared}x{n}xf32>
#each = affine_map<(n, g, i) -> (n, g, i)>
#block = affine_map<(n, g, i) -> (n, g)>
util.global private @q = #flow.parameter.named<"model"::"q"> : !stored
util.global private @d = #flow.parameter.named<"model"::"d"> : !scales
util.global private @m = #flow.parameter.named<"model"::"m"> : !scales
func.func @main(%x: !x, %start: !y) -> !y {{
  %stored = util.global.load @q : !stored
  %d = util.global.load @d : !scales
  %m = util.global.load @m : !scales
  %codes = flow.tensor.bitcast %stored : !stored -> !codes
  %blank = tensor.empty() : !weights
  %w = linalg.generic {{indexing_maps = [#each, #block, #block, #each],
      iterator_types = ["parallel", "parallel", "parallel"]}}
      ins(%codes, %d, %m : !codes, !scales, !scales) outs(%blank : !weights) {{
  ^bb0(%code: i{bits}, %scale: f16, %offset: f16, %unused: f16):
    %wide = arith.ext{sign}i %code : i{bits} to i32
    %float = arith.{sign}itofp %wide : i32 to f16
    %scaled = arith.mulf %float, %scale : f16
    %shifted = arith.addf %scaled, %offset : f16
    linalg.yield {element} : f16
  }} -> !weights
  %y = linalg.generic {{indexing_maps = [affine_map<(r, n, g, i) -> (r, g, i)>,
      affine_map<(r, n, g, i) -> (n, g, i)>, affine_map<(r, n, g, i) -> (r, n)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
      ins(%x, %w : !x, !weights) outs(%start : !y) {{
  ^bb0(%left: f16, %right: f16, %sum: f32):
    %product = arith.mulf %left, %right : f16
    %term = arith.extf %product : f16 to f32
    %next = arith.addf %term, %sum : f32
    linalg.yield %next : f32
  }} -> !y
  return %y : !y
}}
"""


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("rows", "declared"), [(1, 1), (4, 4), (29, "?")])
@pytest.mark.parametrize("bits", [4, 8])
def test_inlined_kernels(rushlight, bits, rows, declared, cpu):
    random, columns = np.random.default_rng(bits), 500
    stored = random.integers(-128, 128, (columns, BLOCKS, BLOCK * bits // 8), np.int8)
    scales, offsets = (random.integers(-4, 5, (2, columns, BLOCKS)) / 2).astype(np.float16)
    x = random.integers(-3, 4, (rows, BLOCKS, BLOCK)).astype(np.float16)
    if bits == 8:
        weights = stored * scales[..., None].astype(np.float32)
    else:
        codes = np.stack([stored & 15, stored >> 4 & 15], -1).reshape(columns, BLOCKS, BLOCK)
        weights = codes * scales[..., None].astype(np.float32) + offsets[..., None]

    spelling = (
        {"sign": "s", "element": "%scaled"} if bits == 8 else {"sign": "u", "element": "%shifted"}
    )
    Path("kernel.mlir").write_text(
        KERNEL.format(declared=declared, n=columns, bits=bits, bytes=stored.shape[2], **spelling)
    )
    save_file({"q": stored, "d": scales, "m": offsets}, "weights.safetensors")
    save_file({"0": x, "1": np.zeros((rows, columns), np.float32)}, "in.safetensors")
    files = [
        "--parameters=weights.safetensors",
        "--input=@in.safetensors",
        "--output=@y.safetensors",
    ]
    rushlight("run", "kernel.mlir", *files, f"--cpu={cpu}")
    expected = np.einsum("rgi,ngi->rn", x.astype(np.float32), weights)
    np.testing.assert_array_equal(load_file("y.safetensors")["0"], expected)

    # The matmul reads the stored codes, and does not round them on the way.
    program = SimpleNamespace(text=Path("kernel.mlir").read_text())
    call = lower(program, "optimized")
    assert f"core.dequantize <32 of {bits} bits" in call
    assert not re.search(r"core\.cast .* -> !core\.tensor<.*, f16>", call)
    assert get_forms(program) == ["matmul"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("blocks", [1, 4])
def test_dequantizing_ops_keep_their_rounding_and_stay_out_of_memory(dtype, blocks):
    torch.manual_seed(0)
    codes = torch.randint(-128, 128, (700, blocks, 256 // blocks), dtype=torch.int8)
    scales = torch.randint(1, 8, (700, blocks, 1)).to(dtype)

    def project(x):
        return x @ (codes.to(dtype) * scales).flatten(1).float().t()

    program = Program(project, torch.randint(-3, 4, (2, 256)).float())
    program.compare(rtol=0, atol=0)
    assert count_largest_temporary(program) == 2 * 700


# Each takes bytes [n, 16, 32], and scales and offsets [n, 16, 1].
SPELLINGS = {
    "scale": (lambda q, d, m: q.float() * d, "<32 of 8 bits>", "*"),
    "scale first": (lambda q, d, m: d * q.float(), "<32 of 8 bits>", "*"),
    "zero point": (lambda q, d, m: (q.float() - m) * d, "<32 of 8 bits>", "*"),
    "offset": (lambda q, d, m: m + q.float() * d, "<32 of 8 bits, offset>", "*+"),
    "minimum": (lambda q, d, m: q.float() * d - m, "<32 of 8 bits, offset>", "*+"),
    "bit field": (lambda q, d, m: ((q >> 4) & 3).float() * d, "<32 of 2 bits>", "*"),
    "channels": (lambda q, d, m: q.float() * d[:, :1], "<512 of 8 bits>", "*"),
    "bare": (lambda q, d, m: q.float(), "<512 of 8 bits>", ""),
    "rounded": (lambda q, d, m: (q.bfloat16() * d.bfloat16()).float(), "<32 of 8 bits>", ""),
    "quotient": (lambda q, d, m: q.float() / 2 + m, "<32 of 8 bits>", ""),
}


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_become_one_op(name, rows):
    torch.manual_seed(0)
    spell, block_format, operators = SPELLINGS[name]
    codes = torch.randint(0, 256, (300, 16, 32), dtype=torch.uint8)
    scales, offsets = (torch.randint(-4, 5, (300, 16, 1)) / 2 for _ in range(2))
    x = torch.randint(-3, 4, (rows, 512)).float()
    program = Program(lambda x: x @ spell(codes, scales, offsets).flatten(1).t(), x)
    program.compare(rtol=0, atol=0)
    (op,) = re.findall(r"core\.dequantize (<.*?>)(.*?) [{:]", lower(program, "optimized"))
    assert (op[0], "".join(re.findall("[*+]", op[1]))) == (block_format, operators)
    assert count_largest_temporary(program) == rows * 300

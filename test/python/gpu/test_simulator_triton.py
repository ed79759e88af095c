"""Runs Triton's kernels, whose layouts of matrices are known to be those of real GPUs."""

import ml_dtypes
import numpy as np
import pytest
import simulator
from simulator_host import Module, call, in_context  # noqa: F401

triton = pytest.importorskip("triton")
tl = triton.language

TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp64": np.float64,
    "i8": np.int8,
    "i32": np.int32,
}
MAX_DYNAMIC_SHARED = 8


@triton.jit
def matmul(a, b, c, rows, columns, depth, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for start in range(0, depth, TILE):
        k = start + tl.arange(0, TILE)
        left = tl.load(a + i * depth + k[None, :], (i < rows) & (k[None, :] < depth), 0)
        right = tl.load(b + k[:, None] * columns + j, (k[:, None] < depth) & (j < columns), 0)
        sums = tl.dot(left, right, sums, out_dtype=sums.dtype)
    tl.store(c + i * columns + j, sums, (i < rows) & (j < columns))


@triton.jit
def attention(q, k, v, out, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    d = tl.arange(0, TILE)
    queries = tl.load(q + i * TILE + d[None, :])
    top = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    sums = tl.zeros((TILE, TILE), tl.float32)
    for block in range(tl.program_id(0) + 1):
        j = block * TILE + d
        scores = tl.dot(queries, tl.load(k + j[None, :] * TILE + d[:, None])) * TILE**-0.5
        scores = tl.where(j[None, :] <= i, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        values = tl.load(v + j[:, None] * TILE + d[None, :])
        sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
        total, top = total * shrink + tl.sum(weights, 1), new_top
    tl.store(out + i * TILE + d[None, :], sums / total[:, None])


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


def run(function, arguments, grid, edit=lambda ptx: ptx):
    """Returns the last array. Every address and integer is a multiple of 16."""
    names = {np.dtype(dtype): name for name, dtype in TYPES.items()}
    types = ["*" * isinstance(each, np.ndarray) + names[each.dtype] for each in arguments]
    signature = dict(zip(function.arg_names, [*types, "constexpr"], strict=True))
    hints = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    kernel = triton.compile(
        triton.compiler.ASTSource(function, signature, {"TILE": 32}, hints),
        triton.backends.compiler.GPUTarget("cuda", 80, 32),
        {"num_warps": 2, "num_stages": 3, "enable_fp_fusion": True},
    )
    module, shared = Module(edit(kernel.asm["ptx"])), kernel.metadata.shared
    call("cuFuncSetAttribute", module.find(kernel.name), MAX_DYNAMIC_SHARED, shared)
    scratch = [np.uint64(0)] * 2
    arrays = module.run(kernel.name, *arguments, *scratch, grid=grid, block=64, shared=shared)
    return arrays[-1], module.text


def multiply(a, b, sum_type, **options):
    (rows, depth), columns = a.shape, b.shape[1]
    arguments = [a, b, np.zeros((rows, columns), sum_type), *np.int32([rows, columns, depth])]
    return run(matmul, arguments, (-(-rows // 32), -(-columns // 32)), **options)


def make_operands(limit, dtype):
    """They end within a tile, so that copies fill with zeros. Their products are exact."""
    random = np.random.default_rng(0)
    return [random.integers(-limit, limit, size).astype(dtype) for size in [(48, 144), (144, 80)]]


@pytest.mark.parametrize(
    ("operand", "result", "limit", "instruction"),
    [
        ("fp16", "fp32", 100, "m16n8k16.row.col.f32.f16.f16.f32"),
        ("fp16", "fp16", 4, "m16n8k16.row.col.f16.f16.f16.f16"),
        ("bf16", "fp32", 100, "m16n8k16.row.col.f32.bf16.bf16.f32"),
        ("fp32", "fp32", 100, "m16n8k8.row.col.f32.tf32.tf32.f32"),
        ("fp64", "fp64", 10**6, "m8n8k4.row.col.f64.f64.f64.f64"),
        ("i8", "i32", 128, "m16n8k32.row.col.satfinite.s32.s8.s8.s32"),
    ],
)
def test_matmul(operand, result, limit, instruction):
    a, b = make_operands(limit, TYPES[operand])
    product, ptx = multiply(a, b, TYPES[result])
    assert instruction in ptx and "cp.async" in ptx
    if operand == "bf16":
        assert "ldmatrix.sync.aligned.m8n8.x4.shared" in ptx and ".trans." in ptx
    np.testing.assert_array_equal(product, a.astype(float) @ b.astype(float))
    assert simulator.read_counters().matrix_instructions > 0


@pytest.mark.parametrize("types", ["u8.u8", "u8.s8", "s8.u8"])
def test_unsigned_bytes(types):
    a, b = make_operands(128, np.int8)
    product, _ = multiply(a, b, np.int32, edit=lambda ptx: ptx.replace("s8.s8", types))
    left, right = (np.uint8 if name == "u8" else np.int8 for name in types.split("."))
    np.testing.assert_array_equal(product, a.view(left).astype(int) @ b.view(right).astype(int))


def test_tf32_ignores_the_low_bits():
    a = np.full((16, 16), 1 + 2**-10 + 2**-12, np.float32)
    product, _ = multiply(a, np.eye(16, dtype=np.float32), np.float32)
    assert (product == 1 + 2**-10).all()


@pytest.mark.parametrize("dtype", ["fp16", pytest.param("bf16", marks=pytest.mark.slow)])
def test_causal_attention(dtype):
    q, k, v = np.random.default_rng(0).standard_normal((3, 128, 32)).astype(TYPES[dtype])
    result, _ = run(attention, [q, k, v, np.zeros((128, 32), np.float32)], 4)
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).T / 32**0.5))
    expected = weights / weights.sum(1, keepdims=True) @ v.astype(float)
    np.testing.assert_allclose(result, expected, atol=2 * float(ml_dtypes.finfo(q.dtype).eps))
    assert simulator.read_counters().matrix_instructions > 0

"""The matmul template. Operands are small whole numbers, so every sum is exact in any order."""

import platform

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument, check
from kernel_listing import get_forms, lower

import rushlight

# Around the edges of a tile, a vector and a panel, and past a block of depth and a block of rows.
SHAPES = [(1, 1, 1), (1, 70, 130), (5, 3, 17), (7, 65, 63), (13, 2500, 66), (700, 300, 35)]
SHAPES += [(3, 50, 700), (90, 41, 2)]
# One vector more than the usual panel, for each width of vector.
SHAPES += [(11, 9, 12), (11, 9, 20), (11, 9, 24), (11, 9, 80)]
EXACT = {"rtol": 0, "atol": 0}
CPUS = ["host", *(["x86-64", "x86-64-v3"] if platform.machine() == "x86_64" else ["generic"])]


def whole(*sizes, dtype=torch.float32):
    return torch.randint(-3, 4, sizes).to(dtype)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_layouts(sizes, cpu):
    weights = [whole(n, k) for _, k, n in SHAPES]

    def products():
        for (m, k, n), weight in zip(SHAPES, weights, strict=True):
            left, right = argument(whole, m, k), argument(whole, k, n)
            yield left @ right
            yield argument(whole, k, m).t() @ argument(whole, n, k).t()
            yield F.linear(left, weight)

    Program(products, sizes=sizes).compare(f"--cpu={cpu}", **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int64])
def test_dtypes(dtype):
    weight = whole(70, 45, dtype=dtype)
    left, right = whole(9, 45, dtype=dtype), whole(45, 21, dtype=dtype)
    check(lambda a, b: (a @ b, a @ weight.t()), left, right, **EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_half_weights_that_many_rows_read(sizes, dtype):
    """Their panels are widened once, unless the call turns out to have few rows."""
    weight, filters = whole(450, 2700, dtype=dtype), whole(400, 16, 3, 3, dtype=dtype)

    def products():
        for rows in 7, 131:
            yield F.linear(argument(lambda *sizes: whole(*sizes, dtype=dtype), rows, 2700), weight)
        yield F.conv2d(argument(lambda *sizes: whole(*sizes, dtype=dtype), 1, 16, 13, 13), filters)

    Program(products, sizes=sizes).compare(**EXACT)


def test_batches_broadcast_and_interleave():
    weight = whole(3, 1, 20, 70)

    def products(x, y):
        heads = x.view(2, 9, 4, 5).transpose(1, 2)
        return x @ weight, x.unsqueeze(1) @ y, (heads @ heads.mT).transpose(1, 2).contiguous()

    check(products, whole(2, 9, 20), whole(3, 20, 6), **EXACT)


@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_empty_axes(sizes):
    def products():
        for m, k, n in [(0, 4, 5), (3, 0, 5), (3, 4, 0)]:
            yield argument(whole, m, k) @ argument(whole, k, n) + 1

    check(products, sizes=sizes, **EXACT)


def test_a_depth_of_whole_blocks_may_be_zero(tmp_path):
    """A few rows stream the right operand in blocks of 8, which here divide any depth."""
    (tmp_path / "program.mlir").write_text("""
      !l = !torch.vtensor<[2,?],f32>
      !r = !torch.vtensor<[?,512],f32>
      func.func @main(%l: !l, %r: !r) -> !torch.vtensor {
        %n = torch.symbolic_int "n" {min_val = 0, max_val = 64} : !torch.int
        torch.bind_symbolic_shape %l, [%n], affine_map<()[n] -> (2, n * 8)> : !l
        torch.bind_symbolic_shape %r, [%n], affine_map<()[n] -> (n * 8, 512)> : !r
        %0 = torch.aten.mm %l, %r : !l, !r -> !torch.vtensor
        return %0 : !torch.vtensor
      }
    """)
    program = rushlight.load(tmp_path / "program.mlir")
    left, right = whole(2 * 24), whole(24, 512)
    for count in 24, 0:
        operands = left[: 2 * count].view(2, count), right[:count]
        assert torch.equal(program(*operands), torch.mm(*operands))


def test_many_groups_of_panels():
    Program(torch.mm, whole(520, 600), whole(600, 2300)).compare("--threads=1", **EXACT)


def test_bias_activation_and_residual_join_the_kernel():
    weight, bias = whole(50, 50), whole(50)
    program = check(lambda x: F.relu(F.linear(x, weight, bias)) + x, whole(4, 7, 50), **EXACT)
    assert get_forms(program) == ["matmul"]


@pytest.mark.parametrize("rows", [1, 4, 50])
def test_quantised_weights_never_reach_memory(rows):
    levels, scales = whole(520, 16, 32, dtype=torch.int8), whole(520, 16, 1, dtype=torch.half) / 4

    def project(x):
        return F.linear(x, (levels.half() * scales).flatten(1))

    program = check(project, whole(rows, 512, dtype=torch.half), **EXACT)
    assert get_forms(program) == ["matmul"]
    assert "packed" not in lower(program, "optimized")


def test_bits_do_not_depend_on_threads():
    def layer(x, y):
        z = x @ y
        return z, z.sum(0), z.sum(), F.scaled_dot_product_attention(z[None], z[None], z[None])

    program = Program(layer, torch.randn(300, 1500), torch.randn(1500, 333))
    first, *others = (program.run(f"--threads={count}")[1] for count in (1, 2, 5))
    assert len(first) == 4
    for other in others:
        torch.testing.assert_close(other, first, **EXACT)

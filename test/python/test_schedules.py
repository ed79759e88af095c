"""Kernels that choose among schedules when they are launched, on both sides of each condition.

Operands of matmuls are small whole numbers, so every sum is exact in any order.
"""

import platform

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument
from kernel_listing import get_forms, list_schedules

EXACT = {"rtol": 0, "atol": 0}
ROWS = [*range(11), 29]

any_cpu = pytest.mark.parametrize(
    "cpu", ["host", "x86-64-v3" if platform.machine() == "x86_64" else "generic"]
)


def whole(*sizes, dtype=torch.float32):
    return torch.randint(-3, 4, sizes).to(dtype)


@pytest.fixture(autouse=True)
def seed_and_guard(monkeypatch):
    """A schedule that read more rows than its launch has would hit the guard page."""
    torch.manual_seed(0)
    monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", "after")


def compare(program, cpu, expected_schedules, **tolerances):
    schedules = list_schedules(program, cpu)
    for expected in expected_schedules:
        assert expected in schedules
    program.compare(f"--cpu={cpu}", "--threads=2", **tolerances)


@any_cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_live_weights(dtype, cpu):
    """An f32 left operand is read in place, and an f16 one is copied."""

    def products():
        weight, bias = argument(whole, 131, 70, dtype=dtype), argument(whole, 131, dtype=dtype)
        for rows in ROWS:
            yield F.linear(argument(whole, rows, 70, dtype=dtype), weight, bias)

    expected = ["if rows == 1: dot-products", "if rows <= 8: dot-products", "  fma-tiles"]
    compare(Program(products, sizes="unknown"), cpu, expected, **EXACT)


@any_cpu
def test_a_few_rows_stream_a_wide_operand(cpu):
    def products():
        weight = argument(whole, 37, 331)
        for rows in 1, 3, 12, 13:
            yield argument(whole, rows, 37) @ weight

    compare(Program(products, sizes="unknown"), cpu, [",streamed"], **EXACT)


@any_cpu
@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_brief_epilogues_of_partial_tiles(sizes, cpu):
    """The last tile lacks rows, and the last panel columns."""
    weight, bias = whole(83, 19), whole(83)

    def products():
        for rows in 5, 1201:
            yield F.linear(argument(whole, rows, 19), weight, bias).relu()

    compare(Program(products, sizes=sizes), cpu, ["epilogue=registers"], **EXACT)


@any_cpu
def test_a_deep_transposed_operand_is_read_in_place_and_in_parts(cpu):
    program = Program(lambda x, y: x.T @ y, whole(3000, 31), whole(3000, 17))
    assert get_forms(program) == ["matmul", "loop"]
    compare(program, cpu, ["left=down-columns"], **EXACT)


@pytest.mark.parametrize("sizes", ["static", "unknown"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_long_dot_product_is_a_reduction(dtype, sizes):
    x, y = whole(300_001, dtype=dtype), whole(300_001, dtype=dtype)
    program = Program(torch.dot, x, y, sizes=sizes)
    program.results = [(x.double() @ y.double()).to(dtype)]
    assert set(get_forms(program)) == {"loop"}
    program.compare(**EXACT)


def test_dilated_windows_are_read_in_place():
    """The second has too many runs for one block of the depth."""
    weights = whole(70, 16, 3, 2, 3), whole(300, 400, 3, 3)
    program = Program(
        lambda x, y: (F.conv3d(x, weights[0], dilation=2), F.conv2d(y, weights[1], dilation=3)),
        whole(1, 16, 6, 5, 9),
        whole(1, 400, 25, 21),
    )
    assert "left=copied" not in list_schedules(program)
    compare(program, "host", ["left=in-place"], **EXACT)


def test_dot_products_over_several_blocks_of_the_depth():
    def products():
        weight = argument(whole, 70, 60_000)
        for rows in 1, 5, 8, 9:
            yield F.linear(argument(whole, rows, 60_000), weight)

    compare(Program(products, sizes="unknown"), "host", ["if rows <= 8: dot-products"], **EXACT)


def test_rows_that_are_a_product_of_sizes():
    def products():
        weight = argument(whole, 40, 33)
        for batch, length in (1, 1), (2, 4), (3, 3), (0, 5):
            yield F.linear(argument(whole, batch, length, 33), weight)

    compare(Program(products, sizes="unknown"), "host", ["if rows <= 8: dot-products"], **EXACT)


@any_cpu
def test_quantised_weights(cpu):
    codes = torch.randint(-128, 128, (500, 9, 32), dtype=torch.int8)
    scales, offsets = whole(500, 9, 1) / 2, whole(500, 9, 1)

    def products():
        for rows in ROWS:
            yield F.linear(argument(whole, rows, 288), (codes * scales + offsets).flatten(1))

    expected = ["if rows == 1: block-products", "if rows <= 6: block-products", "  fma-tiles"]
    compare(Program(products, sizes="unknown"), cpu, expected, **EXACT)


@any_cpu
def test_attention(cpu):
    """The mask hides the last keys, which only the schedule for many rows leaves out."""

    def attend():
        k, v = argument(torch.randn, 2, 3, 200, 24), argument(torch.randn, 2, 3, 200, 24)
        keep = argument(lambda: torch.arange(200).view(1, 200) < 70)
        for rows in 1, 2, 4, 5, 8, 9, 17, 33, 60:
            yield F.scaled_dot_product_attention(argument(torch.randn, 2, 3, rows, 24), k, v, keep)

    expected = [": streamed", "  flash"]
    compare(Program(attend, sizes="symbolic"), cpu, expected, rtol=1e-4, atol=1e-5)


@any_cpu
def test_epilogues_in_registers(cpu):
    """The last tile of each is short. A transposed result needs the epilogue in memory."""
    weight = whole(128, 50)

    def products(x, y):
        return x @ y, F.linear(x, weight), (x @ y[:, :64]).mT.contiguous()

    expected = ["epilogue=registers", "epilogue=memory"]
    compare(Program(products, whole(3, 23, 50), whole(50, 192)), cpu, expected, **EXACT)

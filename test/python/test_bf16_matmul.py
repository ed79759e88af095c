"""bf16 matmuls, in vector registers and on AMX. The cases for AMX are skipped without it.

Operands are small whole numbers, so every sum is exact in f32 and is rounded once.
"""

import functools

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument
from kernel_listing import list_schedules

# Around the edges of a register, a tile and a step, and past a block of depth and a block of rows.
SHAPES = [(1, 70, 130), (9, 1, 1), (16, 32, 32), (17, 33, 31), (33, 63, 65), (49, 4500, 66)]
SHAPES += [(1100, 600, 35), (600, 2100, 500)]
EXACT = {"rtol": 0, "atol": 0}

any_sizes = pytest.mark.parametrize("sizes", ["static", "unknown"])


def whole(*sizes):
    return torch.randint(-3, 4, sizes).bfloat16()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@functools.cache
def host_has_amx():
    """Asks the compiler, as the system may refuse a process the use of a unit that the CPU has."""
    return "amx-tiles" in list_schedules(Program(torch.mm, whole(32, 32), whole(32, 32)))


@pytest.fixture(params=["vectors", "amx"])
def unit(request):
    if request.param == "amx" and not host_has_amx():
        pytest.skip("this machine has no AMX")
    return request.param


def choose_cpu(unit):
    """Every CPU with AMX has AVX-512 too."""
    return "x86-64-v4" if unit == "vectors" and host_has_amx() else "host"


def flag_for(unit, program):
    """The flag that runs `program` on `unit`, once its schedules show that it does."""
    cpu = choose_cpu(unit)
    assert ("amx-tiles" in list_schedules(program, cpu)) == (unit == "amx")
    return f"--cpu={cpu}"


def compare_with_f32(function, sizes, unit):
    """`function(weight, operand)` makes its tensors with those two, and yields products.

    PyTorch is slow at bf16 on older CPUs and may round partial sums, so f32 gives the reference.
    """

    def record(dtype):
        def weight(*shape):
            with Program.current.paused():
                return whole(*shape).to(dtype)

        torch.manual_seed(0)
        return Program(
            lambda: function(weight, lambda *shape: argument(weight, *shape)), sizes=sizes
        )

    program = record(torch.bfloat16)
    program.results = [result.bfloat16() for result in record(torch.float32).results]
    program.compare(flag_for(unit, program), **EXACT)


@any_sizes
def test_layouts(sizes, unit):
    def products(weight, operand):
        for m, k, n in SHAPES:
            left = operand(m, k)
            yield left @ operand(k, n)
            yield operand(k, m).t() @ operand(n, k).t()
            yield F.linear(left, weight(n, k), weight(n))
            yield left @ weight(k, n)

    compare_with_f32(products, sizes, unit)


@any_sizes
def test_batches_and_convolutions(sizes, unit):
    def products(weight, operand):
        x, image = operand(2, 19, 20), operand(2, 5, 13, 11)
        heads = operand(2, 19, 4, 5).transpose(1, 2)
        yield x @ weight(3, 1, 20, 70), x.unsqueeze(1) @ operand(3, 20, 6), heads @ heads.mT
        yield F.conv2d(image, weight(37, 5, 3, 3), weight(37), padding=1)
        yield F.conv2d(image, operand(3, 5, 2, 3), stride=2)

    compare_with_f32(products, sizes, unit)


@any_sizes
def test_computed_operands(sizes, unit):
    def products(weight, operand):
        x, right = operand(21, 40), weight(40, 35)
        lefts = [
            torch.ones_like(x),
            (x > 0).to(x.dtype),
            x.relu(),
            x.flip(1),
            x[:, ::2].repeat(1, 2),
        ]
        lefts += [x[:, :1].expand(-1, 40), x[:1].expand(21, -1), F.pad(x[:, :33], (3, 4))]
        for left in lefts:
            yield left @ right, left @ left.T

    compare_with_f32(products, sizes, unit)


@any_sizes
def test_empty_axes(sizes, unit):
    def products(weight, operand):
        for m, k, n in [(0, 4, 5), (30, 0, 5), (30, 4, 0)]:
            yield operand(m, k) @ operand(k, n) + 1, operand(m, k) @ weight(k, n) + 1

    compare_with_f32(products, sizes, unit)


def test_an_f32_operand_keeps_its_precision(unit):
    weight = whole(40, 35)

    def products(x, y):
        return x @ weight.float(), x @ y.float(), y.T.float() @ x.T

    program = Program(products, torch.randint(1000, (21, 40)).float(), whole(40, 35))
    program.compare(f"--cpu={choose_cpu(unit)}", **EXACT)


@any_sizes
def test_infinities_stay_in_their_rows_and_columns(sizes, unit):
    """A step's padding is zero on both sides, whatever lies beside it or was copied before."""

    def products(weight, operand):
        left, right = operand(70, 2100).abs() + 1, weight(2100, 70).abs() + 1
        left[::9, :-1], right[:-1, ::11] = torch.inf, torch.inf
        for depth in 2100, 45:
            part = left[:, :depth]
            yield part @ right[:depth], part @ part.T, part @ left.T.contiguous()[:depth]

    compare_with_f32(products, sizes, unit)


def test_bits_do_not_depend_on_threads(unit):
    weight = torch.randn(2500, 333).bfloat16()
    program = Program(
        lambda x, y: (x @ y, x @ weight), torch.randn(300, 2500).bfloat16(), weight.clone()
    )
    cpu = flag_for(unit, program)
    first, *others = (program.run(cpu, f"--threads={count}")[1] for count in (1, 2, 5))
    assert len(first) == 2
    for other in others:
        torch.testing.assert_close(other, first, **EXACT)

"""The templates for loops, sorts and Fourier transforms, on the simulator."""

import numpy as np
import pytest
import simulator
import torch
from gpu_harness import count_spilled_bytes, harness_on_simulator, list_steps, needs_ptxas  # noqa: F401
from harness import Program
from test_elementary import assert_near, list_every_magnitude, with_both_signs
from torch.nn import functional

slow = pytest.mark.slow
EXACT = {"rtol": 0, "atol": 0}
SUMS = {"rtol": 1e-5, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(function, *inputs, sizes="static", steps=(), optimize=True, **tolerances):
    program = Program(function, *inputs, sizes=sizes)
    faults = program.list_faults(program.run_here(optimize), **tolerances)
    assert not faults, "\n".join(faults)
    listed = list_steps(program) if steps else ""
    assert [step for step in steps if step not in listed] == [], listed


def random(*sizes, dtype=torch.float32):
    return (torch.randn(sizes) * 9).to(dtype)


@pytest.mark.parametrize("sizes", ["static", "unknown"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float64], ids=str)
def test_elementwise_with_tails_and_odd_offsets(dtype, sizes):
    def function(x, row):
        flat = x.flatten()
        return x * row, flat[:-3] * 2, flat[1:] - flat[:-1], x[:, :21] > 0, x.flip(1)

    check(function, random(7, 48, dtype=dtype), random(48, dtype=dtype), sizes=sizes, **EXACT)


def test_a_large_loop_has_several_narrow_loads_under_way():
    check(lambda x: x[1:] * 2, random(140_003), steps=["4 x 1 elements"], **EXACT)


def test_one_kernel_serves_launches_that_differ_in_alignment():
    check(lambda x: (x[:64] * 2, x[65:129] * 3), random(130), steps=["1 x 1 elements"], **EXACT)


@pytest.mark.parametrize(
    ("shape", "dtype", "sizes"),
    [
        ((2, 45, 70), torch.float32, "static"),
        ((1, 3, 300), torch.uint8, "static"),
        ((2, 600, 2), torch.complex128, "static"),
        ((2, 33, 5), torch.bool, "unknown"),
    ],
    ids=str,
)
def test_transposes(shape, dtype, sizes):
    def function(x, target):
        target.mT.copy_(x)
        return x.mT.contiguous()

    x = random(*shape, dtype=dtype)
    check(function, x, torch.zeros_like(x.mT), sizes=sizes, steps=["transpose"], **EXACT)
    assert simulator.read_counters().bank_conflicts == 0


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        *[(shape, "static") for shape in [(50, 3), (9, 40), (3, 1001), (2, 4096), (1, 20_000)]],
        *[(shape, "unknown") for shape in [(5, 37), (2, 3000)]],
    ],
    ids=str,
)
def test_rows(shape, sizes):
    def function(x, halves):
        yield x.softmax(1), functional.layer_norm(x, x.shape[1:]), x.argmax(1)
        yield halves.amin(1), (halves > 30).any(1), halves.long().sum(1)

    x = random(*shape)
    halves = x.bfloat16()
    halves[0, -1] = -99
    check(function, x, halves, sizes=sizes, steps=["rows: teams"], **SUMS)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((5, 300), "static"), ((200, 72), "static"), ((900, 3), "static"), ((70, 35), "unknown")],
    ids=str,
)
def test_columns(shape, sizes):
    x = random(*shape)
    x[-1, 1] = torch.nan
    function = lambda x: (x.softmax(0), x.var(0), x.amax(0), x.double().sum(0))  # noqa: E731
    check(function, x, sizes=sizes, steps=["columns: teams"], **SUMS)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_long_sum_keeps_its_precision(optimize):
    x = torch.full((1, 100_001), 0.1)
    check(lambda x: x.sum(1), x, sizes="unknown", optimize=optimize, rtol=3e-7, atol=0)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)], ids=str)
def test_nothing_to_do(shape):
    def function(x):
        return x + 1, x.sum(0), x.sum(1), x.cumsum(1), x.sort(1), x.T.contiguous(), x @ x.T

    check(function, torch.empty(shape), sizes="unknown")


@pytest.mark.parametrize(
    ("shape", "sizes", "step"),
    [
        ((9, 12), "static", "scan: teams of 4"),
        ((2, 5001), "static", "totals of parts"),
        ((3, 70), "unknown", "scan: teams of 32"),
        ((2, 2500), "unknown", "totals of parts"),
    ],
    ids=str,
)
def test_scans(shape, sizes, step):
    def function(x, whole):
        return x.cumsum(1), x.cummax(1), x.cumsum(0), (1 + x / 999).cumprod(1), whole.cumsum(1)

    x = random(*shape)
    x[0, 7] = torch.nan
    check(function, x, random(*shape, dtype=torch.int64), sizes=sizes, steps=[step])


@pytest.mark.parametrize(
    ("count", "sizes"), [(9, "unknown"), (70, "unknown"), (1100, "static")], ids=str
)
def test_scatters_keep_their_order(count, sizes):
    def function(x, index, rows, each):
        yield x.index_add(0, index, rows), x.index_copy(0, index, rows)
        yield x.scatter_add(0, each, rows), x.long().scatter_reduce(0, each, rows.long(), "amin")

    inputs = random(20, 4), torch.randint(20, (count,)), random(count, 4)
    steps = ["apply the sorted updates", "atomics"]
    check(function, *inputs, torch.randint(20, (count, 4)), sizes=sizes, steps=steps, **EXACT)


@pytest.mark.parametrize(
    ("count", "columns", "sizes"),
    [(150, 44, "static"), (21, 1500, "static"), (37, 5, "unknown"), (3, 0, "unknown")],
)
def test_the_last_row_for_a_place_wins(count, columns, sizes):
    inputs = random(20, columns), torch.randint(20, (count,)), random(count, columns)
    function = lambda x, index, rows: x.index_copy_(0, index, rows).shape[0]  # noqa: E731
    check(function, *inputs, sizes=sizes, steps=["apply the last update"], **EXACT)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_bad_index_is_reported_and_no_other(optimize):
    import rushlight

    def function(table, index, rows):
        return functional.embedding(index, table).softmax(1), table.index_add(0, index, rows)

    program = Program(function, random(9, 40), torch.arange(45) % 9, random(45, 40))
    assert program.list_faults(program.run_here(optimize)) == []
    program.inputs[1] = torch.cat([program.inputs[1][:-1], torch.tensor([77])])
    with pytest.raises(rushlight.Error, match="index 77 is out of range"):
        program.run_here(optimize)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((40, 5), "static"),
        ((2, 2100), "static"),
        ((9, 33), "unknown"),
        pytest.param((1, 17_000), "unknown", marks=slow),
    ],
    ids=str,
)
def test_sorts_are_stable(shape, sizes):
    def function(x, whole):
        return x.sort(dim=1, stable=True), whole.sort(dim=1, stable=True), x.topk(4).values

    whole = random(*shape, dtype=torch.int64)
    whole[0, 1] = torch.iinfo(torch.int64).max
    check(function, random(*shape).round(), whole, sizes=sizes, **EXACT)


@pytest.mark.parametrize(
    ("length", "sizes"),
    [
        *[(length, "static") for length in (1, 400, 67)],
        *[(length, "unknown") for length in (96, 101)],
        pytest.param(8192, "static", marks=slow),
    ],
)
def test_fourier_transforms(length, sizes):
    def function(x):
        return torch.fft.rfft(x), torch.fft.ifft(torch.complex(x, -x).T.to(torch.cdouble), dim=0)

    check(function, torch.randn(2, length), sizes=sizes, rtol=1e-5, atol=3e-6 * length**0.5)


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(torch.float32, 6e-7), (torch.float64, 1e-15)], ids=str
)
def test_huge_angles_and_quotients(dtype, rtol):
    hard = [1e6 + 1, torch.inf, torch.nan, torch.finfo(dtype).max]
    x = with_both_signs(list_every_magnitude(dtype, 1500), torch.tensor(hard, dtype=dtype))
    y = x[::59]
    saved = Program(lambda x, y: (x.sin(), x.cos(), x.tan(), y[:, None].fmod(y)), x, y).run_here()
    with np.errstate(all="ignore"):
        for key, function in enumerate([np.sin, np.cos, np.tan]):
            expected = torch.from_numpy(function(x.double().numpy()))
            assert_near(saved[str(key)], expected, rtol, function.__name__)
        assert_near(saved["3"], torch.from_numpy(np.fmod(y[:, None].numpy(), y.numpy())), 0, "fmod")


def test_the_double_that_is_closest_to_a_quarter_turn():
    """The cosine is mpmath's. The C library's is 8 steps off."""
    x = torch.tensor([6381956970095103 * 2.0**797], dtype=torch.float64)
    cosine = Program(torch.cos, x).run_here()["0"].item()
    assert cosine == pytest.approx(-4.687165924254628e-19, rel=1e-15, abs=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_sign_operations_set_the_sign_of_nan(dtype):
    def function(x):
        return (-x).signbit(), x.abs().signbit(), x.copysign(-x).signbit()

    check(function, torch.tensor([torch.nan, -torch.nan, 0.0, -2.0], dtype=dtype))


def test_indices_beyond_32_bits():
    def function(x):
        steps = torch.arange(0, 2**34, 2**27)
        return steps // 3 + x, (steps - 2**33) % (2**31 + 1)

    check(function, torch.arange(128))


def add_and_normalize(x, y):
    return functional.rms_norm(x + y, x.shape[1:], y[0])


def turn_halves(x, y):
    return x * y + torch.cat([-x[:, 256:], x[:, :256]], 1) * y


STREAMS = {
    "gate": lambda x, y: functional.silu(x) * y,
    "widen": lambda x, y: x.double() + y[0],
    "rotary": turn_halves,
    "norm": add_and_normalize,
    "softmax": lambda x, y: (x * y).softmax(1),
    "columns": lambda x, y: (x * y).sum(0),
    "transpose": lambda x, y: x.T + y.view(512, -1),
    "scan": lambda x, y: (x + y).cumsum(1),
}


def record_stream(name, dtype):
    return Program(STREAMS[name], *(torch.randn(64, 512).to(dtype) for _ in range(2)))


@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float32, marks=slow), torch.bfloat16], ids=str
)
@pytest.mark.parametrize("name", STREAMS)
def test_memory_is_used_well(name, dtype):
    record_stream(name, dtype).run_here()
    counters = simulator.read_counters()
    assert counters.sector_use >= 0.9
    assert counters.bank_conflicts == counters.local_requests == 0


@needs_ptxas
@pytest.mark.parametrize("gpu", ["sm_80", pytest.param("sm_90", marks=slow)])
def test_nothing_spills(gpu):
    def function(x, y):
        yield from (stream(x, y) for stream in STREAMS.values())
        yield x.sort(), x.float().sin(), torch.fft.rfft(x.float())

    inputs = (torch.randn(64, 512).bfloat16() for _ in range(2))
    assert count_spilled_bytes(Program(function, *inputs), gpu) == 0

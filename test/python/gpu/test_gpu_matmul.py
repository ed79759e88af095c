"""The templates for matmuls, on the simulator."""

import random
import re

import pytest
import simulator
import torch
import torch.nn.functional as F
from block_weights import CLOSE, Weight, multiply
from gpu_harness import count_spilled_bytes, needs_ptxas
from gpu_products import add_up, check, run, some, whole
from harness import Program, argument
from quantized_weights import EXACT_SUMS, FORMATS, q4_0, q6_k, record

from rushlight.llm._capture.blocks import FORMATS as BLOCK_FORMATS

pytestmark = simulator.needs_simulator
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def record_layouts(rows, columns, depth, dtype, sizes="static"):
    """Both operands and the result, each in either order."""

    def products(a, a_t, b, b_t):
        return a @ b, a @ b_t.t(), (a_t.t() @ b).t() + 1, a_t.t() @ b_t.t()

    shapes = (rows, depth), (depth, rows), (depth, columns), (columns, depth)
    return Program(products, *(whole(*shape, dtype=dtype) for shape in shapes), sizes=sizes)


@pytest.mark.parametrize("dtype", some([F16, F32], [BF16, F64, torch.int32, torch.int64]), ids=str)
@pytest.mark.parametrize(
    "shape", some([(3, 72, 264), (35, 77, 131)], [(1, 77, 131), (40, 72, 264)]), ids=str
)
def test_layouts(shape, dtype):
    method = "stream" if shape[0] < 4 else "mma-tiles" if dtype in (F16, BF16) else "fma-tiles"
    check(record_layouts(*shape, dtype), method)


@pytest.mark.parametrize("dtype", some([BF16], [F32, F64]), ids=str)
def test_unknown_sizes(dtype):
    check(record_layouts(70, 37, 150, dtype, "unknown"), "tiles")


@pytest.mark.parametrize("shape", some([(20, 40, 0)], [(0, 20, 40), (20, 0, 40)]))
def test_empty_axes(shape):
    rows, columns, depth = shape
    check(Program(torch.mm, whole(rows, depth), whole(depth, columns), sizes="unknown"), "tiles")


def record_any_rows(weight, *row_counts, dtype):
    """One kernel, as the depth is made static and the rows are not."""

    def products():
        matrix = weight()
        for rows in row_counts:
            x = argument(whole, rows * matrix.shape[1], dtype=dtype)
            yield F.linear(x.view(-1, matrix.shape[1]), matrix)

    return Program(products, sizes="unknown")


@pytest.mark.parametrize("dtype", some([F16], [F32]), ids=str)
def test_symbolic_rows_choose_their_step(dtype):
    weight = whole(40, 1024, dtype=dtype)
    program = record_any_rows(lambda: weight, 0, 1, 4, 5, 16, 17, 64, 65, dtype=dtype)
    counters = check(program, "rows <= (4|16): stream", "rows <= 64: .* block=32x", "sum of parts")
    assert {name[-1] for name in counters.kernels if "matmul" in name} == set("0123")


@pytest.mark.parametrize(
    ("rows", "columns", "method"), [(2, 8, "stream"), (24, 40, "tiles"), (100, 3, "stream")]
)
def test_a_deep_product_is_split_and_repeats_its_bits(rows, columns, method, monkeypatch):
    def record_with(make):
        return Program(lambda x, w: (x @ w.t()).relu(), make(rows, 4500), make(columns, 4500))

    check(record_with(whole), method, "sum of parts")
    program, results = record_with(torch.randn), []
    for order in ("1", "2"):
        monkeypatch.setenv("GPU_SIM_SEED", order)
        results.append(run(program)[0]["0"])
    assert torch.equal(*results)


@pytest.mark.parametrize("rows", [2, 40])
def test_batches_epilogues_and_siblings(rows):
    weights = [whole(48, 72, dtype=F16) for _ in range(3)]

    def products(x, keys, bias, residual):
        yield from ((F.linear(x, weight, bias) + residual).relu() for weight in weights)
        yield (x @ keys.transpose(1, 2)).transpose(0, 1) * 2
        residual.mul_(x[..., 1:] @ weights[0][:, 1:].t())

    shapes = (3, rows, 72), (3, 50, 72), (48,), (3, rows, 48)
    check(Program(products, *(whole(*shape, dtype=F16) for shape in shapes)))


@pytest.mark.parametrize("rows", [2, 40])
def test_a_guard_in_the_epilogue_sees_only_real_results(rows):
    def look_up(x, w, table):
        return table[(x @ w).long() - 70]

    # Sums beyond the edge are 0, and so would be out of range.
    x, w, table = torch.ones(rows, 70), torch.ones(70, 37), torch.arange(3.0)
    program = Program(look_up, x, w, table)
    check(program)
    w[5, 36] = 9
    program.inputs[1] = w
    with pytest.raises(AssertionError, match="index 8 is out of"):
        run(program)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("rows", [3, 35])
def test_nan_and_infinity_reach_only_their_own_results(rows, dtype):
    x, w = whole(rows, 72, dtype=dtype), whole(37, 72, dtype=dtype)
    x[1, 0], x[2, -1], w[3, 0], w[-1, -1] = torch.inf, torch.nan, -torch.inf, torch.inf
    check(Program(lambda x, w: (x @ w.t(), x[:, 1:-1] @ w[:, 1:-1].t()), x, w))


@pytest.mark.parametrize("right", [F32, F16], ids=str)
def test_f32_is_not_narrowed(right):
    x = torch.randint(2**14, 2**15, (40, 64)).float()
    program = Program(lambda x, w: x @ w.float(), x, whole(64, 40, dtype=right))
    assert check(program).matrix_instructions == 0


@pytest.mark.parametrize("shape", some([(40, 72, 136)], [(16, 16, 72), (35, 77, 131)]))
def test_tf32_if_asked_for(shape):
    assert check(record_layouts(*shape, F32), flags=["--tf32"]).matrix_instructions > 0
    x = torch.full((32, 32), 1 + 2**-11 + 2**-12)
    saved, _ = run(Program(torch.mm, x, torch.eye(32)), "--tf32")
    assert (saved["0"] == 1 + 2**-10).all()


@pytest.mark.parametrize("left", [torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("shape", some([(17, 40, 144)], [(1, 40, 144), (130, 77, 131)]))
def test_bytes(shape, left):
    rows, columns, depth = shape
    weight = torch.randint(-128, 128, (depth, columns), dtype=torch.int8)

    def products(x, w):
        return [torch._int_mm(x, each) for each in (weight, w, w.t().contiguous().t())]

    x = torch.randint(-128, 128, (rows, depth)).to(left)
    assert check(Program(products, x, weight.flip(0))).matrix_instructions > 0


@pytest.mark.parametrize("maker", some([q6_k], FORMATS), ids=lambda maker: maker.__name__)
def test_quantised_weights_in_any_spelling(maker):
    check(record(maker, [1, 6, 40], "static"), "stream", "tiles", "codes", **EXACT_SUMS)


@pytest.mark.parametrize("name", some(["IQ4_NL"], BLOCK_FORMATS))
def test_block_formats(name):
    check(multiply(Weight(name, 70, 512), 1, 20), "stream", "tiles", "codes", **CLOSE)


def test_quantised_weights_with_symbolic_rows():
    program = record_any_rows(q4_0(64, 256), 1, 2, 16, 17, 65, dtype=F32)
    check(program, "rows <= 1: stream", "rows <= 16: stream", "fma-tiles")


def test_int8_activations_take_tensor_cores_and_round_no_weight():
    program = multiply(Weight("Q5_K", 70, 512), 20)
    assert check(program, flags=["--activations=int8"], **CLOSE).matrix_instructions > 0


@pytest.mark.parametrize("rows", [2, 40])
def test_codes_that_are_live_or_rounded_to_halves(rows):
    codes, scales = whole(72, 4, 32, dtype=torch.int8), whole(72, 4, 1, dtype=F16)

    def products(x, live):
        return [F.linear(x, (each.half() * scales).flatten(1)) for each in (codes, live)]

    program = Program(products, whole(rows, 128, dtype=F16), codes.flip(0))
    check(program, "stream" if rows < 4 else "mma-tiles.*computed")


@pytest.mark.parametrize(
    ("layout", "warp_columns", "left_use"),
    [("rows", 4, 1), ("columns", 64, 0.5), ("Q4_K", 32, 0.5)],
)
def test_few_rows_read_the_weight_once_in_whole_sectors(layout, warp_columns, left_use):
    columns, depth = 256, 2048
    if layout == "Q4_K":
        blocks = Weight(layout, columns, depth)
        weight, program = blocks.stored, multiply(blocks, 1)
    else:
        weight = whole(*((columns, depth) if layout == "rows" else (depth, columns)), dtype=F16)
        x = whole(1, depth, dtype=F16)
        program = Program(lambda x: x @ (weight.t() if layout == "rows" else weight), x)
    counters = check(program, "stream", **CLOSE)
    (own,) = (each for name, each in counters.kernels.items() if re.search(r"matmul\d+_0", name))
    # Each warp also reads the left operand for its columns, from the cache.
    left = program.inputs[0].nbytes * columns // warp_columns
    assert weight.nbytes <= own.load_bytes - left
    # The factors of a block of 256 are read for each 32 codes.
    assert own.load_sectors * 32 - left / left_use <= weight.nbytes * (
        1.15 if layout == "Q4_K" else 1.01
    )


@pytest.mark.parametrize(
    ("dtype", "flags"), [(F16, []), (F32, []), (F32, ["--tf32"])], ids=["f16", "f32", "tf32"]
)
@pytest.mark.parametrize("shape", some([(64, 64)], [(32, 64), (64, 16), (1280, 1152)]), ids=str)
def test_steps_of_the_depth_have_no_bank_conflicts(shape, dtype, flags, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CUBLAS", "0")
    shallow, deep = (
        add_up(check(record_layouts(*shape, depth, dtype), flags=flags), "matmul")
        for depth in (128, 192)
    )
    assert deep.shared_requests > shallow.shared_requests
    assert deep.bank_conflicts == shallow.bank_conflicts
    assert deep.async_copies > 0
    assert deep.sector_use > 0.95


@pytest.mark.parametrize("dtype", some([F16], [BF16, F32]), ids=str)
def test_the_largest_tiles(dtype, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CUBLAS", "0")
    x, w = whole(1160, 264, dtype=dtype), whole(1160, 264, dtype=dtype)
    counters = check(Program(F.linear, x, w), "block=128x128")
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize("seed", some(range(2), range(200)))
def test_random_products(seed):
    chance = random.Random(seed)
    sizes = [1, 2, 3, 4, 5, 8, 16, 17, 24, 33, 64, 72, 129, 136]
    batch, rows, columns = chance.choice([1, 1, 3]), *chance.choices(sizes, k=2)
    depth, dtype = chance.choice([*sizes, 520, 1031]), chance.choice([F16, BF16, F32, F64])

    def make(down, across):
        """A matrix in either order, which may be part of a larger one."""
        start, more, transposes = *chance.choices([0, 0, 1, 2, 8], k=2), chance.random() < 0.5
        down, across = (across, down) if transposes else (down, across)
        stored = argument(
            whole, chance.choice([1, batch]), down, start + across + more, dtype=dtype
        )
        part = stored[..., start : start + across]
        return part.mT if transposes else part

    def product():
        result = make(rows, depth) @ make(depth, columns)
        result = result + make(rows, columns) if chance.random() < 0.5 else result
        return result.mT.abs() if chance.random() < 0.5 else result

    check(Program(product, sizes=chance.choice(["static", "static", "symbolic", "unknown"])))


def record_large(function, dtype, rows=256, columns=256, depth=1024):
    return Program(function, whole(rows, depth, dtype=dtype), whole(columns, depth, dtype=dtype))


@pytest.mark.parametrize("dtype", some([BF16], [F16, F32, F64]), ids=str)
def test_cublas_takes_large_plain_products(dtype, monkeypatch):
    bias = whole(256, dtype=dtype)

    def products(x, w):
        return F.linear(x, w), F.linear(w, x, bias), F.linear(x, x).relu().t().contiguous()

    program = record_large(products, dtype)
    assert check(program, "cuBLAS", "epilogue").gemms == 3
    monkeypatch.setenv("RUSHLIGHT_CUBLAS", "0")
    assert check(record_large(F.linear, dtype)).gemms == 0


def test_cublas_takes_batches_and_slices():
    def products(x, w):
        return x[..., 1:129].transpose(1, 2) @ w, w.transpose(1, 2) @ x[:1, :, 2:130]

    assert check(Program(products, whole(8, 520, 130), whole(8, 520, 128))).gemms == 2


def test_cublas_writes_no_argument():
    def update(x, w, out):
        out[1:] = F.linear(x, w)

    program = Program(update, whole(256, 1024), whole(256, 1024), whole(257, 256))
    assert check(program, "cuBLAS", "epilogue").gemms == 1


def record_without_running(function, *shapes, dtype):
    """The sizes of real models. Meta tensors have no elements."""
    return Program(function, *(torch.empty(shape, dtype=dtype, device="meta") for shape in shapes))


@needs_ptxas
@pytest.mark.parametrize("gpu", some(["sm_90"], ["sm_80"]))
@pytest.mark.parametrize("dtype", some([F16], [BF16, F32, F64]), ids=str)
def test_nothing_spills(dtype, gpu):
    def products(x, w):
        yield F.gelu(F.linear(x, w)) + x
        yield x.t() @ w
        yield F.linear(x[:4, :512], w.view(-1, 512))
        yield F.linear(x[:, 1:], w[:, 1:])
        yield from (x[:rows] @ each for rows in (4, 8) for each in (w, w.t()))

    program = record_without_running(products, (4096, 4096), (4096, 4096), dtype=dtype)
    assert count_spilled_bytes(program, gpu) == 0


@needs_ptxas
@pytest.mark.parametrize("gpu", some(["sm_80"], ["sm_90"]))
@pytest.mark.parametrize("name", some(["Q5_K"], BLOCK_FORMATS))
def test_expanding_codes_spills_nothing(name, gpu):
    weight = Weight(name, 2048, 2048)
    assert count_spilled_bytes(multiply(weight, 1, 4, 1024), gpu) == 0

"""With a constant weight and symbolic rows, no row's bits depend on the rows beside it."""

import platform

import pytest
import torch
import torch.nn.functional as F
from harness import Program
from quantized_weights import FORMATS, channels, q2_k, q4_0, q5_1, q8_0

import rushlight

CPUS = ["host", "x86-64-v3" if platform.machine() == "x86_64" else "generic"]
# Around the limits of each schedule, of a tile, and of a block of rows.
ROW_COUNTS = [1, 2, 3, 4, 5, 7, 8, 9, 13, 73, 150]
# Several blocks of the depth, of which the last is short, and a short last panel.
DEPTH, COLUMNS = 2880, 330


@pytest.fixture(autouse=True)
def seed_and_guard(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", "after")


def load(weights, dtype, folder, most_rows=None, **flags):
    """The product with each weight, for any number of rows, or else for 2 up to `most_rows`."""
    x = torch.zeros(5, DEPTH, dtype=dtype)
    program = Program(lambda x: [F.linear(x, weight()) for weight in weights], x)
    head, body = program.text.replace(f"[5,{DEPTH}]", f"[?,{DEPTH}]").split("\n", 1)
    if most_rows:
        body = (
            f'%s = torch.symbolic_int "s" {{min_val = 2, max_val = {most_rows}}} : !torch.int\n'
            f"torch.bind_symbolic_shape %arg0, [%s], affine_map<()[s0] -> (s0, {DEPTH})> : "
            f"!torch.tensor<[?,{DEPTH}],f32>\n{body}"
        )
    (folder / "program.mlir").write_text(f"{head}\n{body}")
    return rushlight.load(folder / "program.mlir", program.weights, cache=False, **flags)


def check_rows(weights, folder, dtype=torch.float32, **flags):
    function = load(weights, dtype, folder, **flags)
    x = torch.randn(400, DEPTH).to(dtype)
    whole = function(x)
    for y, weight in zip(whole, weights, strict=True):
        expected = F.linear(x.float(), weight().float())
        assert (y - expected).norm() < 0.01 * expected.norm()
    for count in ROW_COUNTS:
        rows = slice(count, 2 * count)
        for number, (some, every) in enumerate(zip(function(x[rows]), whole, strict=True)):
            assert some.equal(every[rows]), f"weight {number} with {count} rows"


def floats(dtype, columns=COLUMNS):
    weight = torch.randn(columns, DEPTH).to(dtype)
    return lambda: weight.float()


@pytest.mark.parametrize("cpu", CPUS)
def test_floats(cpu, tmp_path):
    weights = [floats(dtype) for dtype in (torch.float32, torch.float16, torch.bfloat16)]
    narrow = [floats(torch.float32, columns) for columns in (1, 3, 8)]
    check_rows(weights + narrow, tmp_path, cpu=cpu)


def test_half_precision_rows(tmp_path):
    weights = torch.randn(2, COLUMNS, DEPTH).bfloat16()
    check_rows([lambda: weights[0], lambda: weights[1, :8]], tmp_path, torch.bfloat16)


@pytest.mark.parametrize("activations", ["exact", "int8"])
@pytest.mark.parametrize(
    "cpu, makers",
    [
        (CPUS[0], [q4_0, q2_k, channels]),
        (CPUS[1], [q5_1, q8_0]),
        *(pytest.param(cpu, FORMATS, marks=pytest.mark.slow) for cpu in CPUS),
    ],
)
def test_quantized_weights(cpu, makers, activations, tmp_path):
    weights = [maker(COLUMNS, DEPTH) for maker in makers]
    check_rows(weights, tmp_path, cpu=cpu, activations=activations)


def test_narrow_quantized_weights(tmp_path):
    check_rows([q8_0(columns, DEPTH) for columns in (1, 3)], tmp_path)


def test_the_limit_on_the_rows_does_not_matter(tmp_path):
    """So a function for prompts agrees with one for decoding."""
    weights = [floats(torch.float16), floats(torch.float32, 8), q4_0(COLUMNS, DEPTH)]
    x = torch.randn(4, DEPTH)
    few, many = (load(weights, x.dtype, tmp_path, most)(x) for most in (4, 512))
    assert all(a.equal(b) for a, b in zip(few, many, strict=True))

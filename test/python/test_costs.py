"""The memory and the work of an op grow no faster than PyTorch's."""

import json
import subprocess

import pytest
import torch
from harness import EXECUTABLE, Program, argument, check, op, unchecked_op

FLASH = "_scaled_dot_product_flash_attention_for_cpu"


def floats(*sizes):
    return argument(torch.empty, sizes)


def indices(*sizes):
    return argument(torch.empty, sizes, dtype=torch.int64)


def heads(n, count):
    return [floats(1, 2, n, 8) for _ in range(count)]


def matrix(n):
    return floats(round(n**0.5), round(n**0.5))


# For a size, an op's name, its operands and its count of results. PyTorch does not run these.
LINEAR_WORK = {
    "multinomial": lambda n: ("multinomial", [floats(2, n), n, True], 1),
    "isin": lambda n: ("isin.Tensor_Tensor", [floats(n), floats(n)], 1),
    "einsum": lambda n: ("einsum", ["a,b,b->a", [floats(n) for _ in "abb"], [1, 2, 0, 1]], 1),
    "searchsorted": lambda n: ("searchsorted.Tensor", [floats(n), floats(n)], 1),
    "mode": lambda n: ("mode", [floats(n)], 2),
    "histogram": lambda n: ("histogram.bins_tensor", [floats(n), floats(n)], 2),
    "segments": lambda n: ("segment_reduce", [floats(n), "sum", indices(n)], 1),
}
LINEAR_MEMORY = LINEAR_WORK | {
    "attention": lambda n: (FLASH, heads(n, 3), 2),
    "attention-backward": lambda n: (
        f"{FLASH}_backward",
        [*heads(n, 5), floats(1, 2, n), 0.0, True],
        3,
    ),
    "masked_scatter": lambda n: ("masked_scatter_backward", [floats(n), floats(n) > 0, [n]], 1),
    "fft": lambda n: ("fft_rfft", [floats(n + 1)], 1),
    "logcumsumexp": lambda n: ("logcumsumexp", [floats(n), 0], 1),
    "cdist": lambda n: ("cdist", [matrix(n), matrix(n), 1.0], 1),
    "inverse": lambda n: ("linalg_inv_ex", [matrix(n)], 2),
}


def measure(case, n, sizes, folder):
    def record():
        name, operands, count = case(n)
        return unchecked_op(f"aten.{name}", *operands, results=[floats(0) for _ in range(count)])

    program = Program(record, sizes=sizes)
    (folder / "program.mlir").write_text(program.text)
    values = [
        f"--size={index}.{axis}={size}"
        for index, tensor in enumerate(program.inputs)
        for axis, size in enumerate(tensor.shape)
        if sizes == "unknown"
    ]
    command = [EXECUTABLE, "inspect", folder / "program.mlir", "--json", *values]
    (entry,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[
        "entries"
    ]
    return entry["flops"], entry["memory"]["arena_bytes"] + entry["memory"]["result_bytes"]


@pytest.mark.parametrize(
    ("name", "sizes"), [*((name, "static") for name in LINEAR_MEMORY), ("isin", "unknown")]
)
def test_sixteen_times_the_size_costs_about_that_much_more(name, sizes, tmp_path):
    small, large = (measure(LINEAR_MEMORY[name], n, sizes, tmp_path) for n in (4096, 65536))
    assert 0 < large[1] <= 24 * small[1]
    if name in LINEAR_WORK:
        assert 0 < large[0] <= 24 * small[0]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_the_gradient_of_attention_is_right_across_its_blocks(sizes):
    def function(query, key, value, grad, mask):
        for causal, bias in (True, None), (False, mask):
            saved = op(FLASH, query, key, value, 0.0, causal, attn_mask=bias)
            yield op(
                f"{FLASH}_backward", grad, query, key, value, *saved, 0.0, causal, attn_mask=bias
            )

    shapes = [(1, 2, 1100, 4), (1, 1, 1100, 4), (1, 1, 1100, 4), (1, 2, 1100, 4), (1100, 1100)]
    check(function, *(torch.randn(shape, dtype=torch.float64) for shape in shapes), sizes=sizes)


def test_draws_with_replacement_follow_the_weights():
    weights = torch.tensor([[0, 1, 0, 3, 4, 0], [5, 0, 0, 0, 0, 15.0]])
    draws = Program(lambda x: x.multinomial(40_000, True), weights).run_here()["0"]
    shares = torch.stack([row.bincount(minlength=6) for row in draws]) / 40_000
    torch.testing.assert_close(shares, weights / weights.sum(1, True), rtol=0.05, atol=0)

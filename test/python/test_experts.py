"""Mixtures of experts: matmuls in which indices or offsets choose each row's matrix."""

import re

import pytest
import torch
import transformers.integrations.moe  # Defines that package's ops.
from harness import Program, check, op
from kernel_listing import lower, run_opt
from torch.testing import assert_close

import rushlight

# Groups that are empty, of one row, and of more rows than a tile has.
OFFSETS = torch.tensor([0, 1, 1, 20, 23, 23], dtype=torch.int32)
ROWS, EXPERTS, DEPTH, COLUMNS = 23, 6, 72, 88
CLOSE = {"rtol": 1e-5, "atol": 1e-4}


def describe(program):
    """How many loops over groups the program has, and how many of their matmuls are packed."""
    text = run_opt(program, "--rushlight-pipeline=to=optimized")
    assert not re.search(r"core\.gather .*-> !core\.tensor<\[[^\]]*, (72, 88|88, 72)\]", text)
    return text.count("core.loop"), text.count(" packed(")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_constant_experts_are_packed_and_need_no_sort(dtype):
    weights = torch.randn(EXPERTS, COLUMNS, DEPTH, dtype=dtype)
    program = Program(
        lambda x, offsets: op("_grouped_mm", x, weights.transpose(1, 2), offsets),
        torch.randn(ROWS, DEPTH, dtype=dtype),
        OFFSETS,
    )
    program.compare(**CLOSE if dtype == torch.float32 else {})
    assert describe(program) == (1, 1)
    assert "core.sort" not in run_opt(program, "--rushlight-pipeline=to=optimized")


@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_groups_of_rows_of_columns_and_of_the_depth(sizes):
    def multiply(x, weights, grad, offsets):
        yield op("_grouped_mm", x, weights, offsets)
        yield op("_grouped_mm", weights, grad.t(), offsets)
        yield op("_grouped_mm", x.t(), grad, offsets)

    x, grad = torch.randn(ROWS, DEPTH), torch.randn(ROWS, COLUMNS)
    weights = torch.randn(EXPERTS, DEPTH, COLUMNS)
    # No row chooses these experts.
    weights[[0, 2, 5]] = torch.nan
    assert describe(check(multiply, x, weights, grad, OFFSETS, sizes=sizes, **CLOSE)) == (3, 0)


def test_rows_after_the_last_offset_count_for_nothing():
    def multiply(x, weights, grad, offsets):
        yield op("transformers::grouped_mm_fallback", x, weights, offsets)
        yield op("transformers::grouped_mm_fallback_backward", x, weights, offsets, grad)

    x, grad = torch.randn(ROWS + 2, DEPTH), torch.randn(ROWS + 2, COLUMNS)
    x[ROWS:] = grad[ROWS:] = torch.nan
    program = Program(multiply, x, torch.randn(EXPERTS, DEPTH, COLUMNS), grad, OFFSETS)
    program.compare(**CLOSE)


def test_elementwise_steps_join_the_loop():
    def gate(x, first, second, bias, offsets):
        gates = (op("_grouped_mm", x, first, offsets) + bias).sigmoid()
        yield gates * op("_grouped_mm", x, second, offsets)
        yield op("_grouped_mm", x.t(), x, offsets)

    x, bias = torch.randn(ROWS, DEPTH).bfloat16(), torch.randn(COLUMNS).bfloat16()
    first, second = torch.randn(2, EXPERTS, DEPTH, COLUMNS).bfloat16() / 8
    program = Program(gate, x, first, second, bias, OFFSETS, sizes="symbolic")
    program.compare(rtol=2e-2, atol=1e-2)
    assert "<exp>" not in lower(program, "optimized")


def test_matrices_that_indices_choose_are_not_copied():
    # So many that the codes are no small table, which would be expanded at load time.
    weights = torch.randn(2 * EXPERTS, COLUMNS, DEPTH)
    codes, scales = weights.mul(40).to(torch.int8), torch.rand(2 * EXPERTS, COLUMNS, 1) / 40

    def multiply(x, grad, indices):
        yield torch.bmm(weights[indices], x[:, 0].unsqueeze(-1))
        yield x @ weights[indices].mT
        yield x @ (codes * scales)[indices].mT
        yield torch.zeros_like(weights).index_put((indices,), grad.mT @ x, accumulate=True)

    x, grad = torch.randn(ROWS, 3, DEPTH), torch.randn(ROWS, 3, COLUMNS)
    program = check(multiply, x, grad, torch.randint(-3, 2, (ROWS,)), **CLOSE)
    assert describe(program) == (4, 2)


@pytest.mark.parametrize(
    ("offsets", "culprit"), [([3, 2, 23], 2), ([-1, 2, 23], -1), ([3, 9, 2**31 - 1], 2**31 - 1)]
)
def test_bad_offsets_are_an_error(offsets, culprit):
    x, weights = torch.randn(ROWS, DEPTH), torch.randn(3, DEPTH, COLUMNS)
    program = Program(lambda *given: op("_grouped_mm", *given), x, weights, OFFSETS[2:5])
    program.inputs[2] = torch.tensor(offsets, dtype=torch.int32)
    done, _ = program.run()
    assert done.returncode == 1
    assert f"must not decrease, and must lie from 0 to 23, got {culprit}" in done.stderr


def make_block(implementation):
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    config = transformers.Qwen3MoeConfig(
        hidden_size=DEPTH, moe_intermediate_size=64, num_experts=EXPERTS, num_experts_per_tok=2
    )
    config._experts_implementation = implementation
    block = Qwen3MoeSparseMoeBlock(config)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return block


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_one_export_serves_any_number_of_tokens(implementation):
    block, tokens = make_block(implementation), torch.export.Dim("tokens", max=512)
    program = rushlight.compile(block, (torch.randn(1, 5, DEPTH),), dynamic_shapes=[{1: tokens}])
    for count in (1, 2, 77):
        x = torch.randn(1, count, DEPTH)
        assert_close(program(x), block(x).detach())


def test_training_needs_no_fallback():
    block, x = make_block("grouped_mm"), torch.randn(2, 19, DEPTH, requires_grad=True)

    def run(function):
        y = function(x)
        return y, torch.autograd.grad(y.square().sum(), [x, *block.parameters()])

    fast = torch.compile(block, backend="rushlight", options={"fallback": False})
    assert_close(run(fast), run(block), **CLOSE)

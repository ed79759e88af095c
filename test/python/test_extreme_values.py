"""Huge, tiny and infinite values, where a shortcut would give another result than PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from harness import Program, check

RELATIVE = {"rtol": 1e-4, "atol": 0}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_subnormal_probabilities_reach_their_users():
    def weigh(scores, queries, values):
        yield scores.softmax(-1).log()
        yield F.softplus(scores).log(), F.logsigmoid(-scores).neg().log()
        yield ((queries @ scores).softmax(-1) @ values).log()

    scores = torch.tensor([[0, -88, -91.5, -torch.inf], [-89, 0, -3e38, -93]])
    check(weigh, scores, torch.eye(2), torch.eye(4), **RELATIVE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_deviation_needs_no_square_in_range(dtype):
    def spread(huge, tiny, level):
        return huge.std(), tiny.std(1), torch.std_mean(huge, 0), torch.var_mean(level, 1)

    x = torch.randn(3, 50)
    inputs = [each.to(dtype) for each in (x * 1e30, x * 1e-30, torch.full([3, 50], 3e38))]
    check(spread, *inputs, rtol=torch.finfo(dtype).eps * 8, atol=0)


def test_statistics_of_a_strided_batch_need_no_square_in_range():
    def normalize(x):
        return F.batch_norm(x.transpose(0, 1), None, None, training=True)

    check(normalize, torch.randn(2, 3, 400) * 1e25)


@pytest.mark.parametrize("extreme", [torch.nan, torch.inf])
@pytest.mark.parametrize("operand", [1, 2])
def test_a_masked_key_or_value_that_is_not_finite_shows(operand, extreme):
    def attend(query, key, value, mask):
        return F.scaled_dot_product_attention(query, key, value, mask)

    operands = list(torch.randn(3, 1, 1, 200, 16))
    operands[operand][..., -1, 3] = extreme
    Program(attend, *operands, (torch.arange(200) < 20)[None]).compare()


def test_copies_and_sign_operations_keep_the_sign_of_nan():
    def get_signs(x):
        moved = x.flip(0), x.neg(), x.abs(), x.double(), x.where(x.isnan(), 0), x.copysign(-x)
        return [each.signbit() for each in moved]

    check(get_signs, torch.tensor([torch.nan, -torch.nan, 1]))

"""Attention runs as one kernel, however it is spelled, and never holds all of its scores."""

import re

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument, check
from kernel_listing import count_largest_temporary, get_forms, list_schedules, run_opt

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_heads(queries, keys, heads=4, key_heads=4, depth=24, dtype=torch.float32):
    sizes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, depth)]
    return [torch.randn(2, *each, dtype=dtype) for each in sizes]


def spelled_out(q, k, v):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, q.shape[:2]) / 5
    is_past = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    weights = torch.where(is_past, scores.tanh(), -1e4).softmax(-1)
    return (weights @ v).transpose(1, 2).flatten(2)


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize("sizes", ["static", "symbolic", "unknown"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (7, 5), (131, 131)])
def test_causal_grouped_heads(queries, keys, sizes):
    check(causal, *make_heads(queries, keys, heads=6, key_heads=2), sizes=sizes, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtypes(dtype):
    q, k, v = make_heads(20, 70, dtype=dtype)
    tolerance = 4 * torch.finfo(dtype).eps
    program = check(causal, q, k, v, rtol=tolerance, atol=tolerance)
    assert get_forms(program) == ["attention"]


def test_masks_and_rows_that_attend_to_nothing():
    def masked(q, k, v, keep, bias):
        return [F.scaled_dot_product_attention(q, k, v, mask) for mask in (keep, bias)]

    keep = torch.rand(2, 1, 9, 70) > 0.5
    keep[0, 0, 3] = False
    check(masked, *make_heads(9, 70), keep, torch.randn(4, 9, 70), **CLOSE)


def test_wide_values_and_no_keys():
    def attend(q, k):
        yield (q @ k.mT).softmax(-1) @ argument(torch.randn, 3, 10, 150)
        yield (q @ k[:, :0].mT).softmax(-1) @ argument(torch.randn, 3, 0, 8)

    check(attend, torch.randn(3, 60, 130) / 8, torch.randn(3, 10, 130), **CLOSE)


@pytest.mark.parametrize("attend", [causal, spelled_out])
def test_long_sequences_hold_no_square(attend):
    q, k, v = make_heads(2500, 2500, heads=1, key_heads=1)
    program = Program(attend, q, k, v)
    program.compare(**CLOSE)
    assert get_forms(program) == ["attention"]
    assert count_largest_temporary(program) == q.numel()


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo().min, -1e4])
def test_keys_that_a_mask_hides_from_a_block_of_rows(hidden, sizes):
    def attend(q, k, v, bias):
        return (q @ k.mT * 0.2 + bias).softmax(-1) @ v

    q, k, v = make_heads(200, 300, heads=3, key_heads=3)
    bias = torch.full([2, 1, 200, 300], hidden).triu(1)
    bias[1, 0, 5] = hidden
    bias[1, 0, 60, 250] = 1
    k[0, 1, 299, 0] = torch.nan
    v[0, 2, 298, 3] = torch.inf
    program = Program(attend, q, k, v, bias, sizes=sizes)
    program.compare(rtol=1e-3, atol=1e-3 if hidden == -1e4 else 1e-5)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_an_online_softmax_keeps_extreme_values(sizes):
    def attend(q, k, v, bias):
        yield (q @ k.mT + bias).softmax(-1) @ v
        # PyTorch's own kernel overflows on the huge values, as it divides by the total last.
        yield F.scaled_dot_product_attention(q[1:], k[1:], v[1:], bias)

    q, k, v = (torch.randn(4, length, 7) for length in (49, 150, 150))
    bias = torch.randn(49, 150)
    # Rows whose first blocks of keys are hidden, that are wholly hidden, and whose maximum leaps.
    bias[1, :140] = bias[2] = bias[5] = -torch.inf
    bias[3, 149], bias[4, 70], bias[5, 9], bias[48, 100] = 1e30, torch.inf, torch.nan, torch.nan
    v[0] = v[0].abs() / 8 * torch.finfo().max
    q[2, 20, 0], v[3, 5, 1] = torch.nan, torch.inf
    program = Program(attend, q, k, v, bias, sizes=sizes)
    program.compare(**CLOSE)
    assert "  flash" in list_schedules(program)


def test_padding_and_logsumexp_with_one_schedule_for_all_lengths():
    def attend(q, k, v, keep):
        bias = torch.where(keep, 0.0, -torch.inf)[:, None, None]
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias)

    keep = torch.arange(81) < torch.tensor([[70], [3]])
    program = Program(attend, *make_heads(81, 81), keep, sizes="symbolic")
    program.compare(**CLOSE)
    assert re.findall(r"  (\S+)", list_schedules(program)) == ["flash"]


@pytest.mark.parametrize(("queries", "method"), [(3, "streamed"), (20, "flash")])
def test_transposed_keys_and_values_and_none_at_all(queries, method):
    def attend(q, k, v):
        return [(q @ k[..., :end]).softmax(-1) @ v[..., :end].mT for end in (None, -140)]

    q, k, v = torch.randn(2, queries, 5), torch.randn(2, 5, 140), torch.randn(2, 19, 140)
    program = Program(attend, q, k, v, sizes="symbolic")
    program.compare(**CLOSE)
    assert method in list_schedules(program)


@pytest.mark.parametrize("queries", [1, 70])
def test_keys_and_values_are_read_from_their_pages(queries):
    def attend(q, cache, pages):
        k, v = (cache[:, 1, part][pages].transpose(1, 2).flatten(2, 3) for part in (0, 1))
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    q, cache = torch.randn(2, 4, queries, 32), torch.randn(40, 3, 2, 2, 12, 32)
    program = check(attend, q, cache, torch.randint(40, [2, 19]), **CLOSE)
    assert count_largest_temporary(program) == q.numel()


def test_probabilities_may_be_results_too():
    def attend(q, k, v):
        scores = q @ k.mT
        weights = scores.softmax(-1)
        return weights @ v, weights, scores.logsumexp(-1)

    assert get_forms(check(attend, *make_heads(50, 33), **CLOSE))[0] == "attention"


def test_lookalikes_stay_apart():
    def attend(q, k, v):
        scores = q @ k.mT
        yield (scores + scores.mT).softmax(-1) @ v
        yield (k @ q.mT).softmax(-2) @ v
        exponentials = (v @ k.mT / 9).exp()
        yield (exponentials / exponentials.amax(-1, True)) @ v / exponentials.sum(-1, True)

    check(attend, *make_heads(20, 20), **CLOSE)


def softmax_by_hand(scores):
    exponentials = (scores - scores.amax(-1, True)).exp()
    return exponentials / exponentials.sum(-1, True)


def softmax_with_a_sink(scores):
    exponentials = (scores - scores.amax(-1, True)).exp()
    return exponentials / (exponentials.sum(-1, True) + 1)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("weigh", "is_softmax"),
    [
        (lambda scores: scores.softmax(-1), True),
        (softmax_by_hand, True),
        (lambda scores: scores.softmax(-1).masked_fill(scores < -3, 0), True),
        (lambda scores: scores.softmax(-1).masked_fill(scores < -3, 0.5), False),
        (lambda scores: scores.softmax(-1) + 1, False),
        (softmax_with_a_sink, True),
    ],
)
def test_a_kernel_records_its_softmax(weigh, is_softmax, batch):
    def attend(q, k, v, bias):
        return weigh(q @ k.mT + bias) @ v

    q, k, v = (torch.randn(*batch, 150, 8) for _ in range(3))
    program = check(
        attend, q, k, v, torch.full([150, 150], -torch.inf).triu(1), rtol=1e-4, atol=1e-4
    )
    (header,) = re.findall(
        r'core\.kernel \S+ "attention" .*', run_opt(program, "--rushlight-pipeline=to=kernels")
    )
    assert ("softmax" in header) == is_softmax

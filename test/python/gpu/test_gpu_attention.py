"""The GPU's templates for attention, on the simulator."""

import pytest
import simulator
import torch
import torch.nn.functional as F
from gpu_harness import count_spilled_bytes, harness_on_simulator, list_steps, needs_ptxas  # noqa: F401
from harness import Program

TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compare(program):
    """Checks a program against PyTorch, and returns the counters of its steps for attention."""
    simulator.reset_counters()
    tolerance = TOLERANCES[program.results[0].dtype]
    faults = program.list_faults(program.run_here(), rtol=tolerance, atol=tolerance)
    assert not faults, "\n\n".join(faults)
    kernels = simulator.read_counters().kernels
    return [kernels[name] for name in sorted(kernels) if "attention" in name]


def make_heads(queries, keys, heads=4, key_heads=2, depth=24, columns=None, dtype=torch.float32):
    sizes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, columns or depth)]
    return [torch.randn(1, *each).to(dtype) for each in sizes]


def plain(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "depth", "sizes"),
    [
        (torch.float32, 131, 131, 24, "symbolic"),
        (torch.float32, 7, 5, 3, "unknown"),
        (torch.float32, 13, 70, 300, "static"),
        (torch.float16, 70, 131, 80, "static"),
        (torch.bfloat16, 13, 200, 7, "static"),
        (torch.bfloat16, 3, 150, 32, "symbolic"),
    ],
)
def test_awkward_sizes(dtype, queries, keys, depth, sizes):
    compare(Program(causal, *make_heads(queries, keys, depth=depth, dtype=dtype), sizes=sizes))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 64])
def test_tiles_move_in_whole_sectors_and_without_conflicts(dtype, queries):
    program = Program(plain, *make_heads(queries, 256, depth=128, dtype=dtype))
    flash, _merge = compare(program)
    assert flash.bank_conflicts == 0
    assert flash.sector_use > 0.95
    assert flash.async_copies > 0
    assert (flash.matrix_instructions > 0) == (dtype in HALVES)


@needs_ptxas
@pytest.mark.parametrize(("dtype", "gpu"), [(torch.float32, "sm_80"), (torch.bfloat16, "sm_90")])
def test_nothing_spills(dtype, gpu):
    heads = make_heads(70, 1100, depth=128, dtype=dtype)
    assert count_spilled_bytes(Program(causal, *heads), gpu) == 0


def test_heads_that_share_paged_keys_read_them_once():
    def attend(q, cache, pages, length):
        is_held = torch.arange(19 * 16) < length[:, None]
        held = (cache[:, part][pages].transpose(1, 2).flatten(2, 3) for part in (0, 1))
        k, v = (torch.where(is_held[:, None, :, None], each, 0) for each in held)
        return F.scaled_dot_product_attention(q, k, v, is_held[:, None, None], enable_gqa=True)

    q, cache = torch.randn(2, 8, 1, 64).half(), torch.randn(40, 2, 2, 16, 64).half()
    cache[0] = torch.nan
    pages, length = torch.randint(1, 40, [2, 19]), torch.tensor([300, 16])
    pages[1, 1:] = 0
    flash, _merge = compare(Program(attend, q, cache, pages, length))
    held_bytes = length.sum() * cache[0, :, :, 0].nbytes
    assert held_bytes < flash.load_bytes < 1.2 * held_bytes


def test_a_causal_mask_saves_half_the_work():
    heads = make_heads(1024, 1024, heads=1, key_heads=1, depth=16, dtype=torch.float16)
    whole, half = (
        sum(kernel.matrix_instructions for kernel in compare(Program(attend, *heads)))
        for attend in (plain, causal)
    )
    assert half < 0.55 * whole


@pytest.mark.parametrize(
    ("hidden", "sizes"), [(-torch.inf, "static"), (torch.finfo().min, "symbolic")]
)
def test_hidden_keys_still_count_where_pytorch_lets_them(hidden, sizes):
    def attend(q, k, v, bias):
        return (q @ k.mT * 0.2 + bias).softmax(-1) @ v

    q, k, v = (torch.randn(2, 4, length, 8) for length in (200, 300, 300))
    bias = torch.full([2, 1, 200, 300], hidden)
    bias = bias.triu(1) + bias.tril(-40)
    bias[1, 0, 5] = hidden
    bias[1, 0, 70, 250] = 1
    k[0, 1, 299, 0], v[0, 2, 298, 3], q[0, 3, 100, 1] = torch.nan, torch.inf, torch.inf
    program = Program(attend, q, k, v, bias, sizes=sizes)
    compare(program)
    assert "survey-keys" in list_steps(program)


@pytest.mark.parametrize("queries", [6, 49])
def test_extreme_values(queries):
    def attend(q, k, v, bias):
        yield (q @ k.mT + bias).softmax(-1) @ v
        yield F.scaled_dot_product_attention(q[1:], k[1:], v[1:], bias)
        yield (q @ k[:, :0].mT).softmax(-1) @ v[:, :0]

    q, k, v = (torch.randn(4, length, 7) for length in (queries, 150, 150))
    bias = torch.randn(queries, 150)
    # Rows whose first tiles are hidden, that are wholly hidden, and whose maximum leaps.
    bias[1, :140] = bias[2] = bias[5] = -torch.inf
    bias[3, 149], bias[4, 70], bias[5, 9] = 1e30, torch.inf, torch.nan
    v[0] = v[0].abs() / 8 * torch.finfo().max
    q[2, 0, 0], v[3, 5, 1] = torch.nan, torch.inf
    compare(Program(attend, q, k, v, bias))


def test_sinks_logsumexp_and_wide_values():
    def attend(q, k, v, sinks):
        logits = torch.cat([q @ k.mT / 5, sinks.expand(1, 2, 20, 1)], -1)
        yield logits.softmax(-1)[..., :-1] @ v
        yield torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v[..., :24])

    compare(Program(attend, *make_heads(20, 140, heads=2, columns=150), torch.randn(2, 1, 1)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_loops_that_are_no_online_softmax(dtype):
    def attend(q, k, v):
        weights = (q @ k.mT / 5).softmax(-1)
        yield weights @ v
        yield weights
        yield F.layer_norm(v[..., :24] @ k.mT, [75]) / 8 @ k

    kernels = compare(Program(attend, *make_heads(70, 75, heads=2, columns=140, dtype=dtype)))
    assert all(kernel.shared_requests > 0 for kernel in kernels)


def test_widened_halves_stay_exact_if_the_result_is_f32():
    def attend(q, k, v):
        return plain(q.float(), k.float(), v.float())

    compare(Program(attend, *make_heads(20, 70, dtype=torch.bfloat16)))

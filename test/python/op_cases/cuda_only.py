"""Ops that PyTorch runs only on a GPU. The CPU's ops and autograd give the expected results."""

import math

import torch
import torch.nn.functional as F
from harness import Program, unchecked_op

from . import ALL_SIZES, case, normal

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def differentiate(function, grads, *inputs):
    """Its results, and the gradients of its inputs, none of which is recorded."""
    with Program.current.paused(), torch.inference_mode(False), torch.enable_grad():
        leaves = [each.clone().requires_grad_() for each in inputs]
        results = function(*leaves)
        results = results if isinstance(results, tuple) else (results,)
        found = torch.autograd.grad(results[: len(grads)], leaves, [x.clone() for x in grads])
        return [each.detach() for each in results], list(found)


def expect(name, *operands, results):
    """Results that are not checked are None."""
    placeholders = [torch.empty(0) if each is None else each for each in results]
    return unchecked_op(f"aten.{name}", *operands, results=placeholders)


def attend(q, k, v, bias=0, *, is_causal=False):
    k, v = (each.repeat_interleave(q.size(1) // each.size(1), 1) for each in (k, v))
    scores = q @ k.mT * 0.3 + bias
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1) > 0, -math.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


@case(sizes=ALL_SIZES[:2], **CLOSE)
def cuda_attention():
    q, grad, k, v = normal(2, 4, 5, 8), normal(2, 4, 5, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8)
    name = "_scaled_dot_product_flash_attention"
    saved, grads = differentiate(lambda *x: attend(*x, is_causal=True), [grad], q, k, v)
    out, sums, *rest = expect(name, q, k, v, 0.0, True, False, 0.3, results=saved + [None] * 7)
    operands = grad, q, k, v, out, sums, None, None, 5, 5, 0.0, True, rest[4], rest[5], 0.3
    yield out, sums, expect(f"{name}_backward", *operands, results=grads)

    k, v, bias = normal(2, 4, 7, 8), normal(2, 4, 7, 8), normal(2, 1, 5, 7)
    name = "_scaled_dot_product_efficient_attention"
    (out, sums), grads = differentiate(lambda *x: attend(*x, is_causal=True), [grad], q, k, v, bias)
    with Program.current.paused():
        results = [out, F.pad(sums, (0, 27), value=math.inf), None, None]
    out, sums, seed, offset = expect(name, q, k, v, bias, True, 0.0, True, 0.3, results=results)
    operands = grad, q, k, v, bias, out, sums, seed, offset, 0.0, [True] * 4, True, 0.3
    yield out, sums, expect(f"{name}_backward", *operands, results=grads)

    name = "_scaled_dot_product_cudnn_attention"
    (out, sums), grads = differentiate(attend, [grad], q, k, v, bias)
    with Program.current.paused():
        results = [out, sums[..., None], *[None] * 7]
    out, sums, *rest = expect(name, q, k, v, bias, True, 0.0, False, False, 0.3, results=results)
    operands = grad, q, k, v, out, sums, rest[4], rest[5], bias, None, None, 5, 7, 0.0, False, 0.3
    yield out, sums, expect(f"{name}_backward", *operands, results=grads[:3])


@case(sizes=ALL_SIZES[:2], **CLOSE)
def cuda_normalizations():
    x, grad, weight, bias = normal(4, 3, 5), normal(4, 3, 5), normal(3), normal(3)
    mean, variance = normal(3), normal(3).abs()
    with Program.current.paused():
        running = mean.clone(), variance.clone()
        F.batch_norm(x, *running, training=True, momentum=0.25)

    def normalize(*inputs):
        return torch.native_batch_norm(*inputs, None, None, True, 0.25, 1e-5)

    saved, grads = differentiate(normalize, [grad], x, weight, bias)
    moving = mean.clone(), variance.clone()
    operands = x, weight, bias, *moving, True, 0.25, 1e-5
    *saved, reserve = expect("cudnn_batch_norm", *operands, results=[*saved, None])
    with Program.current.paused():
        for tensor, value in zip(moving, running, strict=True):
            tensor.copy_(value)
    operands = x, grad, weight, *moving, *saved[1:], 1e-5, reserve
    yield saved, moving, expect("cudnn_batch_norm_backward", *operands, results=grads)

    def scale(x, weight):
        return F.rms_norm(x, [3, 5], weight, 0.1), (x.square().mean((1, 2), True) + 0.1).rsqrt()

    weight = normal(3, 5)
    saved, grads = differentiate(scale, [grad], x, weight)
    saved = expect("_fused_rms_norm", x, [3, 5], weight, 0.1, results=saved)
    operands = grad, x, [3, 5], saved[1], weight, [True, True]
    yield saved, expect("_fused_rms_norm_backward", *operands, results=grads)


def add_as_input(cell, gates, hidden_gates, state, *biases):
    """Runs a cell of the CPU's on projections. The hidden one goes in as a bias, row by row."""
    rows = zip(gates, hidden_gates, state, strict=True)
    unit, zero = torch.eye(gates.size(1)), torch.zeros(gates.size(1), state.size(1))
    return [cell(x[None], s[None], unit, zero, biases[0], biases[1] + h) for x, h, s in rows]


@case(sizes=ALL_SIZES[:2], **CLOSE)
def cuda_cells():
    def lstm(*inputs):
        steps = add_as_input(lambda x, s, *rest: torch.lstm_cell(x, [s, s], *rest), *inputs)
        return tuple(map(torch.cat, zip(*steps, strict=True)))

    state, given = normal(2, 3), [normal(2, 3), normal(2, 3)]
    inputs = normal(2, 12), normal(2, 12), state, normal(12), normal(12)
    results, grads = differentiate(lstm, given, *inputs)
    hidden, memory, saved = expect("_thnn_fused_lstm_cell", *inputs, results=[*results, None])
    name, operands = "_thnn_fused_lstm_cell_backward_impl", (*given, state, memory, saved, True)
    yield hidden, memory, expect(name, *operands, results=[grads[0], *grads[2:4]])

    inputs = normal(2, 9), normal(2, 9), state, normal(9), normal(9)
    results, grads = differentiate(
        lambda *x: torch.cat(add_as_input(torch.gru_cell, *x)), given[:1], *inputs
    )
    hidden, saved = expect("_thnn_fused_gru_cell", *inputs, results=[*results, None])
    yield hidden, expect("_thnn_fused_gru_cell_backward", given[0], saved, True, results=grads)


@case(**CLOSE)
def cuda_grid_sampling():
    image, grid, grad = normal(2, 3, 4, 5), normal(2, 3, 2, 2), normal(2, 3, 3, 2)
    results, grads = differentiate(
        lambda *x: F.grid_sample(*x, align_corners=True), [grad], image, grid
    )
    yield expect("cudnn_grid_sampler", image, grid, results=results)
    yield expect("cudnn_grid_sampler_backward", image, grid, grad, results=grads)


@case((torch.bfloat16, torch.float16), **CLOSE)
def cuda_wide_products(dtype):
    x, y, bias = normal(2, 3, 8, dtype=dtype), normal(2, 8, 4, dtype=dtype), normal(4)
    for plain, added, (a, b) in [("bmm", "baddbmm", (x, y)), ("mm", "addmm", (x[0], y[0]))]:
        with Program.current.paused():
            product = a.float() @ b.float()
            total = 2 * bias + 0.5 * product
        yield expect(f"{plain}.dtype", a, b, torch.float32, results=[product])
        yield expect(f"{added}.dtype", bias, a, b, torch.float32, 2, 0.5, results=[total])

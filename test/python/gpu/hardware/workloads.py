"""The work that is checked at full size, run under the sanitizer at a small one, and timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

WORKLOADS = {}
BF16 = torch.bfloat16


@dataclass
class Work:
    function: Callable
    inputs: list
    # What a call does, in the workload's unit times seconds.
    amount: float


@dataclass
class Workload:
    # Takes a function that makes random tensors, and one that picks among a tiny, a small and the
    # full size.
    make: Callable
    unit: str
    # On an H100: for a first run, and once tuned.
    goals: tuple | None


def workload(unit, goals=None):
    def register(make):
        WORKLOADS[make.__name__] = Workload(make, unit, goals)
        return make

    return register


def count_terabytes(*tensors):
    return sum(each.nbytes for each in tensors) / 1e12


LOOP_GOALS = 1.8, 2.55


@workload("TB/s", LOOP_GOALS)
def elementwise(random, pick):
    x, y = (random(pick(100, 70_001, 1 << 27)) for _ in "xy")
    return Work(lambda x, y: F.silu(x) * y, [x, y], count_terabytes(x, y, x))


@workload("TB/s", LOOP_GOALS)
def rms_norm(random, pick):
    x = random(pick(3, 37, 32768), pick(16, 4096, 4096))
    inputs = [x, random(x.size(1))]
    return Work(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), inputs, count_terabytes(x, x))


@workload("TB/s", LOOP_GOALS)
def softmax(random, pick):
    x = random(pick(3, 37, 32768), pick(17, 1001, 2048), dtype=torch.float32)
    return Work(lambda x: x.softmax(-1), [x], count_terabytes(x, x))


@workload("TB/s", LOOP_GOALS)
def column_sums(random, pick):
    x = random(pick(9, 1001, 16384), pick(5, 300, 8192), dtype=torch.float32)
    return Work(lambda x: x.sum(0), [x], count_terabytes(x))


@workload("TB/s", LOOP_GOALS)
def transpose(random, pick):
    x = random(pick(9, 301, 8192), pick(5, 200, 8192), dtype=torch.float32)
    return Work(lambda x: x.T.contiguous(), [x], count_terabytes(x, x))


def multiply(random, sizes, dtype, function=F.linear):
    rows, columns, depth = sizes
    inputs = [random(rows, depth, dtype=dtype), random(columns, depth, dtype=dtype, fan_in=depth)]
    return Work(function, inputs, 2 * math.prod(sizes) / 1e12)


@workload("TFLOP/s", ("300 without cuBLAS", "level with eager"))
def matmul_bf16(random, pick):
    return multiply(random, pick([16] * 3, [300, 520, 328], [4096] * 3), BF16)


@workload("TFLOP/s")
def matmul_f32(random, pick):
    return multiply(random, pick([8] * 3, [300, 260, 131], [4096] * 3), torch.float32)


@workload("TFLOP/s")
def matmul_with_epilogue(random, pick):
    sizes = pick([8] * 3, [131, 250, 324], [1000, 3072, 772])
    return multiply(random, sizes, torch.float16, lambda x, w: F.gelu(F.linear(x, w)))


@workload("TB/s", LOOP_GOALS)
def matmul_of_one_row(random, pick):
    work = multiply(random, pick([1, 8, 32], [1, 300, 1024], [1, 28672, 4096]), BF16)
    return Work(work.function, work.inputs, count_terabytes(work.inputs[1]))


@workload("TB/s", LOOP_GOALS)
def matmul_of_int8_blocks(random, pick):
    columns, depth = pick([8, 32], [300, 1024], [57344, 4096])
    codes = random(columns, depth // 32, 32, dtype=torch.int8)
    scales = random(columns, depth // 32, 1, fan_in=depth * 64**2)

    def project(x, codes, scales):
        return F.linear(x, (codes * scales).flatten(1))

    return Work(project, [random(1, depth), codes, scales], count_terabytes(codes, scales))


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@workload("TFLOP/s", (150, 300))
def causal_attention(random, pick):
    sizes = pick([1, 1, 8, 8], [1, 2, 200, 128], [2, 16, 4096, 128])
    return Work(attend, [random(*sizes) for _ in "qkv"], 2 * math.prod(sizes) * sizes[2] / 1e12)


@workload("TFLOP/s")
def convolution(random, pick):
    batch, channels, side = pick([1, 4, 5], [2, 40, 15], [64, 128, 28])
    inputs = [
        random(batch, channels, side, side),
        random(channels, channels, 3, 3, fan_in=9 * channels),
    ]
    amount = 18 * batch * (channels * side) ** 2 / 1e12
    return Work(lambda x, w: F.conv2d(x, w, padding=1).relu(), inputs, amount)


def rotate(x, angles):
    first, second = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def decode(x, position, frequencies, head, layers):
    """One token of a Llama, from its embedding on."""
    depth, angles = 2 * len(frequencies), position * frequencies
    for query, key, value, output, gate, up, down, keys, values in layers:
        y = F.rms_norm(x, x.shape[-1:], eps=1e-5)
        q, k, v = (F.linear(y, weight).view(1, -1, 1, depth) for weight in (query, key, value))
        keys.index_copy_(2, position, rotate(k, angles))
        values.index_copy_(2, position, v)
        is_visible = torch.arange(keys.size(2), device=x.device)[None] <= position
        y = F.scaled_dot_product_attention(
            rotate(q, angles), keys, values, is_visible, enable_gqa=True
        )
        x = x + F.linear(y.reshape(1, -1), output)
        y = F.rms_norm(x, x.shape[-1:], eps=1e-5)
        x = x + F.linear(F.silu(F.linear(y, gate)) * F.linear(y, up), down)
    return F.linear(F.rms_norm(x, x.shape[-1:], eps=1e-5), head)


@workload("tokens/s", (70, 130))
def llama_8b_decoding(random, pick):
    count, depth, inner, vocabulary = pick(
        [1, 4, 16, 16], [2, 16, 704, 1000], [32, 128, 14336, 128256]
    )
    heads, length = pick([4, 8], [32, 100], [32, 512])
    width, shared = heads * depth, heads // 4
    matrices = [(width, width), *[(shared * depth, width)] * 2, (width, width)]
    matrices += [(inner, width), (inner, width), (width, inner)]
    layers = [
        [random(*sizes, fan_in=sizes[1]) for sizes in matrices]
        + [random(1, shared, length, depth) for _ in "kv"]
        for _ in range(count)
    ]
    x, head = random(1, width), random(vocabulary, width, fan_in=width)
    position = torch.tensor([length // 2]).to(x.device)
    frequencies = (5e5 ** -torch.linspace(0, 1, depth // 2)).to(x.device)
    return Work(decode, [x, position, frequencies, head, layers], 1)

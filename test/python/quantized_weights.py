"""Quantised weights in the forms that GGUF, GPTQ and PyTorch have, spelled in plain ops.

Each maker takes the columns and the depth, and gives a function that computes the weight from its
stored tensors. Scales are small multiples of a half, so that sums of products are exact.
"""

import torch
import torch.nn.functional as F
from harness import Program, argument


def random_bytes(*sizes):
    return torch.randint(0, 256, sizes, dtype=torch.uint8)


def random_scales(*sizes, dtype=torch.float16):
    return (torch.randint(-3, 4, (*sizes, 1)) / 2).to(dtype)


def split(packed, bits):
    """The fields of each byte, as runs that follow each other along the last axis."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8).unsqueeze(-1)
    return ((packed.unsqueeze(-2) >> shifts) & (2**bits - 1)).flatten(-2)


def q8_0(n, k):
    codes, scales = random_bytes(n, k // 32, 32).view(torch.int8), random_scales(n, k // 32)
    return lambda: (codes.float() * scales.float()).flatten(1)


def q4_0(n, k):
    pairs, scales = random_bytes(n, k // 32, 16), random_scales(n, k // 32)
    return lambda: ((torch.cat([pairs & 15, pairs >> 4], -1).float() - 8) * scales).flatten(1)


def q5_1(n, k):
    low, high = random_bytes(n, k // 32, 16), random_bytes(n, k // 32, 4)
    scales, offsets = random_scales(2, n, k // 32)

    def expand():
        codes = split(low, 4) | split(high, 1) << 4
        return (codes.float() * scales.float() + offsets.float()).flatten(1)

    return expand


def q2_k(n, k):
    """Blocks of 16 have scales and minimums of four bits, and 64 codes share a factor for each."""
    codes, both = random_bytes(n, k // 64, 16), random_bytes(n, k // 64, 4)
    d, m = random_scales(2, n, k // 64)

    def expand():
        scales, minimums = d.float() * (both & 15), m.float() * (both >> 4)
        blocks = split(codes, 2).unflatten(-1, (4, 16))
        return (scales.unsqueeze(-1) * blocks - minimums.unsqueeze(-1)).flatten(1)

    return expand


def q3_k(n, k):
    low, high = random_bytes(n, k // 32, 8), random_bytes(n, k // 32, 4)
    scales = random_scales(n, k // 16)

    def expand():
        codes = split(low, 2).to(torch.int8) - ((split(high, 1) ^ 1) << 2).to(torch.int8)
        return (codes.view(n, -1, 16) * scales.float()).flatten(1)

    return expand


def q6_k(n, k):
    low, high = random_bytes(n, k // 64, 32), random_bytes(n, k // 64, 16)
    d, steps = random_scales(n, k // 64), torch.randint(-3, 4, (n, k // 64, 4), dtype=torch.int8)

    def expand():
        codes = (split(low, 4) | split(high, 2) << 4).to(torch.int8) - 32
        return ((d.float() * steps).unsqueeze(-1) * codes.unflatten(-1, (4, 16))).flatten(1)

    return expand


def gptq(n, k):
    """Words hold eight neighbours along the depth, and those of zero points eight columns."""
    words = random_bytes(k // 8, 4 * n).view(torch.int32)
    zeros = random_bytes(k // 64, 4 * -(-n // 8)).view(torch.int32)
    scales = random_scales(k // 64, 1, n).squeeze(-1)

    def expand():
        shifts = torch.arange(0, 32, 4, dtype=torch.int32)
        codes = ((words.unsqueeze(1) >> shifts.unsqueeze(-1)) & 15).view(-1, 64, n)
        points = ((zeros.unsqueeze(-1) >> shifts) & 15).flatten(1)[:, None, :n]
        return ((codes - points) * scales.float()).flatten(0, 1).t()

    return expand


def channels(n, k):
    codes, points = random_bytes(n, k), torch.randint(100, 150, (n, 1))
    scales = random_scales(n, dtype=torch.float32)
    return lambda: (codes - points) * scales


def bare(n, k):
    codes = random_bytes(n, k).view(torch.int8)
    return lambda: codes.float()


# The bits of each one's codes, and a depth that it allows. Most leave a short last strip.
FORMATS = {
    q8_0: (8, 288),
    q4_0: (4, 288),
    q5_1: (5, 288),
    q2_k: (2, 320),
    q3_k: (3, 288),
    q6_k: (6, 320),
    gptq: (4, 320),
    channels: (8, 301),
    bare: (8, 384),
}
# A sum that lacked its least product would be off by a half.
EXACT_SUMS = {"rtol": 2e-6, "atol": 0.4}


def roundable(rows, depth):
    """Whole numbers with 127 in each block, which rounding leaves as they are."""
    x = torch.randint(-127, 128, (rows, depth)).float()
    x[:, 5::32] = -127
    return x * torch.randint(1, 3, (rows, 1))


def record(maker, row_counts, sizes, columns=150):
    depth = FORMATS[maker][1]
    weight = maker(columns, depth)

    def products():
        for rows in row_counts:
            yield F.linear(argument(roundable, rows, depth), weight())

    return Program(products, sizes=sizes)

"""Encodes floats as GGUF blocks.

The `gguf` package encodes the formats that only round. A K format holds groups with a scale each,
which is searched for: each of several trial steps gives codes, least squares gives the codes their
best scale, and the trial with the least error wins. Large values count for more in that error. The
search is about a hundred operations a weight, so it is compiled.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import gguf
import numpy as np
import torch

import rushlight

from .blocks import FORMATS

# A piece of this many weights stays in the cache. It holds whole blocks of every format.
_PIECE = 1 << 18
_K_BLOCK = 256
_LANES = 64


def encode_blocks(values: torch.Tensor, format: str) -> torch.Tensor:
    """The inverse of `decode_blocks`, as nearly as the format allows. The values must be finite."""
    flat = values.reshape(-1)
    if format in _K_FORMATS:
        pieces = [_encode_k_piece(piece, format) for piece in flat.split(_PIECE)]
    else:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            pieces = list(pool.map(lambda piece: _round_piece(piece, format), flat.split(_PIECE)))
    return torch.cat(pieces).view(*values.shape[:-1], -1)


def _round_piece(piece: torch.Tensor, format: str) -> torch.Tensor:
    blocks = gguf.quantize(piece.numpy(), gguf.GGMLQuantizationType[format])
    return torch.from_numpy(np.ascontiguousarray(blocks))


def _encode_k_piece(piece: torch.Tensor, format: str) -> torch.Tensor:
    blocks = torch.nn.functional.pad(piece, (0, _PIECE - len(piece))).view(-1, _K_BLOCK)
    _, pack, group = _K_FORMATS[format]
    fields = pack(*_compile_search(format)(blocks, _put_in_lanes(blocks, group)))
    records = torch.cat([field.flatten(1).view(torch.uint8) for field in fields], 1)
    assert records.shape[1] == FORMATS[format].block_bytes
    return records[: len(piece) // _K_BLOCK].flatten()


@cache
def _compile_search(format: str) -> rushlight.Program:
    search, _, group = _K_FORMATS[format]
    blocks = torch.zeros(_PIECE // _K_BLOCK, _K_BLOCK)
    return rushlight.compile(search, (blocks, _put_in_lanes(blocks, group)))


def _put_in_lanes(blocks: torch.Tensor, group: int) -> torch.Tensor:
    """Gives [tiles, 1, group, lanes], so that each group has a lane of a vector to itself.

    The trials will take the second axis.
    """
    return blocks.view(-1, 1, _LANES, group).mT.contiguous()


def _divide(dividend: torch.Tensor | float, divisor: torch.Tensor) -> torch.Tensor:
    """Gives 0 for a divisor that is 0, or nearly, as a group of zeros has."""
    return torch.where(divisor.abs() > 1e-30, dividend / divisor, 0.0)


def _take_extreme(values: torch.Tensor, dim: int) -> torch.Tensor:
    """The one of the greatest magnitude, with its sign."""
    high, low = values.amax(dim), values.amin(dim)
    return torch.where(high > -low, high, low)


def _fit_lines(
    x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rounds by each trial's scale and shift, fits new ones to the codes, and keeps the best."""
    codes = ((x + shift[:, :, None]) * _divide(1.0, scale)[:, :, None]).round().clamp(0, 15)
    total, sum_x = weight.sum(2), (weight * x).sum(2)
    weighted = weight * codes
    sum_c, sum_cc, sum_cx = weighted.sum(2), (weighted * codes).sum(2), (weighted * x).sum(2)
    determinant = total * sum_cc - sum_c * sum_c
    # The codes of a constant group fix no line, and a shift cannot be negative.
    is_line = determinant > 1e-4 * total * sum_cc
    shift = torch.where(is_line, _divide(sum_c * sum_cx - sum_cc * sum_x, determinant), shift)
    shift = shift.clamp(min=0)
    scale = _divide(sum_cx + shift * sum_c, sum_cc).clamp(min=0)
    # This leaves out the sum of the weighted squares of x, which every trial shares.
    error = scale * (scale * sum_cc - 2 * (sum_cx + shift * sum_c))
    best = (error + shift * (shift * total + 2 * sum_x)).argmin(1, keepdim=True)
    return scale.gather(1, best), shift.gather(1, best)


def _search_q4_k(blocks: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A value is `scale * code - shift`, in groups of 32. Scales and shifts get six bits."""
    weight = x.square().mean(2, keepdim=True).sqrt() + x.abs()
    shift = -x.amin(2).clamp(max=0)
    # Each trial spans about 15 steps, and puts the least value near the code 0.
    steps, nudges = torch.cartesian_prod(torch.linspace(14, 16, 7), torch.linspace(-0.3, 0.3, 3)).T
    scale = (x.amax(2) + shift) / steps[:, None]
    scale, shift = _fit_lines(x, weight, scale, shift + nudges[:, None] * scale)
    scale, shift = _fit_lines(x, weight, scale, shift)

    both = torch.stack([scale.view(-1, 8), shift.view(-1, 8)], 1)
    units = (both.amax(2, keepdim=True) / 63).half()
    multiples = _divide(both, units.float()).round().clamp(0, 63)
    scale, shift = (multiples * units.float())[..., None].unbind(1)
    codes = ((blocks.view(-1, 8, 32) + shift) * _divide(1.0, scale)).round().clamp(0, 15)
    return units, multiples.to(torch.uint8), codes.to(torch.uint8)


def _pack_q4_k(
    units: torch.Tensor, multiples: torch.Tensor, codes: torch.Tensor
) -> list[torch.Tensor]:
    first, last = multiples[..., :4], multiples[..., 4:]
    nibbles = (last[:, 0] & 15) | (last[:, 1] << 4)
    return [units, first | (last >> 4 << 6), nibbles, codes[:, 0::2] | (codes[:, 1::2] << 4)]


def _search_q6_k(blocks: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A value is `scale * (code - 32)`, in groups of 16. Scales get eight bits, with a sign."""
    extreme = _take_extreme(x, 2)
    unit = x * _divide(1.0, extreme)[:, :, None]
    codes = (torch.linspace(-32.9, -31.1, 19)[:, None, None] * unit).round().clamp(-32, 31)
    weighted = unit.square() * codes
    sum_cc, sum_cx = (weighted * codes).sum(2), (weighted * unit).sum(2)
    scale = _divide(sum_cx, sum_cc)
    best = (scale * sum_cx).argmax(1, keepdim=True)

    scale = (scale.gather(1, best) * extreme).view(-1, 16)
    units = (_take_extreme(scale, 1)[:, None] / -128).half()
    multiples = _divide(scale, units.float()).round().clamp(-128, 127)
    inverse = _divide(1.0, multiples * units.float())[..., None]
    codes = (blocks.view(-1, 16, 16) * inverse).round().clamp(-32, 31) + 32
    return units, multiples.to(torch.int8), codes.to(torch.uint8)


def _pack_q6_k(
    units: torch.Tensor, multiples: torch.Tensor, codes: torch.Tensor
) -> list[torch.Tensor]:
    low, high = (codes & 15).view(-1, 2, 2, 64), (codes >> 4).view(-1, 2, 4, 32)
    pairs = high[:, :, 0] | (high[:, :, 1] << 2) | (high[:, :, 2] << 4) | (high[:, :, 3] << 6)
    return [low[:, :, 0] | (low[:, :, 1] << 4), pairs, multiples, units]


# The search, what lays its results out as a block's fields, and the size of a group.
_K_FORMATS: dict[str, tuple[Callable[..., object], Callable[..., list[torch.Tensor]], int]] = {
    "Q4_K": (_search_q4_k, _pack_q4_k, 32),
    "Q6_K": (_search_q6_k, _pack_q6_k, 16),
}

"""PyTorch's CPU matmuls for int4 and int8 weights, in plain ops that the compiler recognises.

PyTorch lays int4 weights out for the instructions that it uses in this process, and nothing in the
tensor says which. So only here can the op be given a meaning, and an export spells that out.
"""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .._errors import Error


@dataclass(frozen=True)
class _Int4Layout:
    """The columns form panels. Each lies step by step along the depth, two columns to a byte."""

    width: int
    # Whether a byte of a whole panel pairs a column of its first half with one of the second.
    # Otherwise it holds neighbours, as always in a last panel that is narrower.
    pairs_halves: bool

    def unpack(self, packed: Tensor) -> list[Tensor]:
        """The codes [depth, columns] of the whole panels, and those of a narrower one."""
        columns, depth = packed.shape[0], packed.shape[1] * 2
        whole = columns // self.width * self.width
        shifts = torch.arange(0, 8, 4, dtype=torch.uint8, device=packed.device)
        pieces = []
        for rows, width in (packed[:whole], self.width), (packed[whole:], columns - whole):
            if rows.shape[0] == 0:
                continue
            pairs = rows.reshape(-1, depth, width // 2).transpose(0, 1)
            if self.pairs_halves and width == self.width:
                fields = pairs.unsqueeze(-2) >> shifts.unsqueeze(-1)
            else:
                fields = pairs.unsqueeze(-1) >> shifts
            pieces.append((fields & 15).flatten(1))
        return pieces


# Those of AVX-512, of AVX2, and of other CPUs with vectors of 256 and 128 bits.
_INT4_LAYOUTS = [
    _Int4Layout(64, pairs_halves=True),
    _Int4Layout(32, pairs_halves=True),
    _Int4Layout(32, pairs_halves=False),
    _Int4Layout(16, pairs_halves=False),
]


@functools.cache
def _find_int4_layout() -> _Int4Layout:
    """Has PyTorch pack a sample, so that a change of its layout is an error and no wrong number."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        generator = torch.Generator().manual_seed(0)
        codes = torch.randint(16, (176, 32), generator=generator, dtype=torch.int32, device="cpu")
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
        for layout in _INT4_LAYOUTS:
            if torch.cat(layout.unpack(packed), 1).t().int().equal(codes):
                return layout
    raise Error("this PyTorch packs int4 weights in a layout that is not known", "unsupported")


def multiply_by_int4(x: Tensor, packed: Tensor, group_size: int, parameters: Tensor) -> Tensor:
    """`parameters` is [groups, columns, 2]: each scale, and the offset that is added after it."""
    torch._check(
        x.shape[1] == 2 * packed.shape[1]
        and packed.shape[0] % 16 == 0
        and parameters.shape[0] * group_size == x.shape[1]
        and parameters.shape[1:] == (packed.shape[0], 2),
        lambda: f"the sizes {x.shape}, {packed.shape} and {parameters.shape} do not fit together",
    )
    pieces, products = _find_int4_layout().unpack(packed), []
    for codes, own in zip(pieces, parameters.split([p.shape[1] for p in pieces], 1), strict=True):
        scales, offsets = own.unsqueeze(1).float().unbind(-1)
        weight = (codes.float() - 8).unflatten(0, (-1, group_size)) * scales + offsets
        products.append((x.float() @ weight.flatten(0, 1)).to(x.dtype))
    return torch.cat(products, 1)


def multiply_by_int8(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return (x.float() @ codes.t().float() * scales.float()).to(x.dtype)

"""Spells out what depends on PyTorch's default dtype, which in a program is always float32."""

from collections.abc import Mapping
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree as pytree

_USUAL = (torch.float32, torch.complex64)


def _is_inexact(example: Any) -> bool:
    return torch.is_tensor(example) and (example.is_floating_point() or example.is_complex())


def get_result_dtype(example: Any) -> torch.dtype | None:
    first = example[0] if isinstance(example, list | tuple) and example else example
    return first.dtype if isinstance(first, torch.Tensor) else None


def find_implied_dtype(
    op: OpOverload, operands: Mapping[str, Any], example: Any, default: torch.dtype
) -> torch.dtype | None:
    """The dtype that an op computes in, if that comes from an unusual default and no operand."""
    dtype = get_result_dtype(example)
    if dtype == torch.bool and torch.Tag.pointwise in op.tags:
        has_float = any(
            isinstance(x.meta.get("val") if isinstance(x, Node) else x, float | torch.SymFloat)
            for x in operands.values()
        )
        dtype = default if has_float else None
    if dtype is None or dtype in _USUAL or not (dtype.is_floating_point or dtype.is_complex):
        return None
    if any(isinstance(x, torch.dtype) for x in operands.values()):
        return None
    nodes = (x for x in pytree.tree_leaves(list(operands.values())) if isinstance(x, Node))
    return None if any(_is_inexact(node.meta.get("val")) for node in nodes) else dtype

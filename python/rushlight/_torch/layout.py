"""What a graph's example tensors say about memory."""

import operator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten


def _get_hint(number: Any) -> int:
    """Its value in the example. Unlike `int`, this adds no guard."""
    if isinstance(number, torch.SymInt):
        return 2 if number.node.hint is None else int(number.node.hint)
    return int(number)


def find_dense_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost: empty for row-major, and None if there are gaps."""
    sizes, strides = [*map(_get_hint, tensor.shape)], [*map(_get_hint, tensor.stride())]
    long_axes = [axis for axis, size in enumerate(sizes) if size != 1]
    by_stride = sorted(long_axes, key=lambda axis: -strides[axis])
    expected = 1
    for axis in reversed(by_stride):
        if strides[axis] != expected and 0 not in sizes:
            return None
        expected *= sizes[axis]
    if by_stride == long_axes or 0 in sizes:
        return []
    return [axis for axis, size in enumerate(sizes) if size == 1] + by_stride


def is_laid_out_as(tensor: torch.Tensor, order: list[int]) -> bool:
    return find_dense_order(tensor) == order and _get_hint(tensor.storage_offset()) == 0


def get_viewed(node: Node) -> Node | None:
    """The node whose memory this one's result shares."""
    source = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem:
        return source if get_viewed(source) else None
    return source if getattr(node.target, "is_view", False) else None


def reads_strides(node: Node) -> bool:
    packet = getattr(node.target, "overloadpacket", None)
    return packet in (
        aten.as_strided,
        aten.as_strided_copy,
        aten.as_strided_scatter,
        aten.sym_stride,
        aten.sym_storage_offset,
    )

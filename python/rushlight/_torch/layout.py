"""What a graph's example tensors say about memory."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from .sizes import get_expression, get_shape_env

aten = torch.ops.aten
# Takes tuples of sizes and strides, and a dtype. It costs a fraction of `torch.empty_strided`.
allocate: Callable[..., torch.Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
_STORED_CHANNELS_LAST = "rushlight_stored_channels_last"


def get_hint(number: Any) -> int:
    """Its value in the example. Unlike `int`, this adds no guard."""
    if not isinstance(number, torch.SymInt):
        return int(number)
    if number.node.hint is not None:
        return int(number.node.hint)
    # Data decides some of it, and any size above 1 shows the order of the strides.
    shapes, expression = get_shape_env(number), get_expression(number)
    known = getattr(shapes, "backed_var_to_val", None) or shapes.var_to_val
    return int(expression.xreplace({each: known.get(each, 2) for each in expression.free_symbols}))


def sort_long_axes(tensor: torch.Tensor) -> list[tuple[int, int, int]]:
    """Each axis whose size is not 1, with that size and its stride, largest stride first."""
    axes = zip(
        range(tensor.ndim), map(get_hint, tensor.shape), map(get_hint, tensor.stride()), strict=True
    )
    return sorted((axis for axis in axes if axis[1] != 1), key=lambda axis: -axis[2])


def complete_order(tensor: torch.Tensor, long_axes: list[int]) -> list[int]:
    """All axes from outermost to innermost, or none if that is row-major."""
    if long_axes == sorted(long_axes):
        return []
    return [axis for axis in range(tensor.ndim) if axis not in long_axes] + long_axes


def find_dense_order(tensor: torch.Tensor) -> list[int] | None:
    """As `complete_order`, but None if there are gaps or repeated elements."""
    axes, expected = sort_long_axes(tensor), 1
    if any(size == 0 for _, size, _ in axes):
        return []
    for _, size, stride in reversed(axes):
        if stride != expected:
            return None
        expected *= size
    return complete_order(tensor, [axis for axis, _, _ in axes])


def is_laid_out_as(tensor: torch.Tensor, order: list[int]) -> bool:
    return find_dense_order(tensor) == order and get_hint(tensor.storage_offset()) == 0


def is_plain(example: Any) -> bool:
    """Whether it is a tensor whose elements each have memory of their own, read as it is."""
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return False
    if example.is_conj() or example.is_neg():
        return False
    span = 1
    for _, size, stride in reversed(sort_long_axes(example)):
        if stride < span:
            return get_hint(example.numel()) == 0
        span += stride * (size - 1)
    return True


def store_channels_last(node: Node) -> None:
    """Has compiled code keep an image with its channels last, though its example is contiguous."""
    node.meta[_STORED_CHANNELS_LAST] = True


def is_restrided(node: Node) -> bool:
    """Whether compiled code lays it out otherwise than eager PyTorch does."""
    return _STORED_CHANNELS_LAST in node.meta


def find_stored_order(node: Node) -> list[int]:
    """The order of its axes when it passes to or from compiled code, as `complete_order`."""
    example = node.meta["val"]
    if not is_plain(example):
        return []
    if is_restrided(node):
        return [0, *range(2, example.ndim), 1]
    return complete_order(example, [axis for axis, _, _ in sort_long_axes(example)])


def get_viewed(node: Node) -> Node | None:
    """The node whose memory this one's result shares."""
    source = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem:
        return source if get_viewed(source) else None
    # The schema of `_unsafe_view` hides from autograd that it is one.
    is_view = getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default
    return source if is_view else None


def find_base(node: Node) -> Node:
    while viewed := get_viewed(node):
        node = viewed
    return node


def _get_packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def reads_layout(node: Node) -> bool:
    """Whether it gives a number from a tensor's sizes or strides."""
    queries = aten.sym_size, aten.sym_numel, aten.sym_stride, aten.sym_storage_offset
    return _get_packet(node) in queries


def reads_strides(node: Node) -> bool:
    return _get_packet(node) in (
        aten.as_strided,
        aten.as_strided_copy,
        aten.as_strided_scatter,
        aten.sym_stride,
        aten.sym_storage_offset,
    )

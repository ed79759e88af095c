"""Passes a slice of a larger tensor without copying it.

Kernels take dense tensors. So a call passes the dense tensor that the slice's strides imply, and
the program cuts the slice out again. A write to one row of a sliced cache then costs one row.
"""

from dataclasses import dataclass
from typing import Any

import torch

from . import layout
from .sizes import get_expression


@dataclass
class Window:
    """Its lists follow the axes of the enclosing tensor, from the outermost in memory."""

    # The slice's axis for each. The last is None if the slice takes steps along its innermost.
    axes: list[int | None]
    # The size of each that is longer than the slice, or -1 where that varies from call to call.
    padded: dict[int, int]

    def get_order(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]

    def _measure(self, tensor: torch.Tensor) -> list[int]:
        return [1 if axis is None else tensor.shape[axis] for axis in self.axes]

    def _enclose(self, tensor: torch.Tensor) -> tuple[torch.Tensor, list[int]] | None:
        lengths = self._measure(tensor)
        actual = [1 if axis is None else tensor.stride(axis) for axis in self.axes]
        sizes, strides = list(lengths), [0] * len(lengths)
        starts: list[int] = []
        span, offset = 1, int(tensor.storage_offset())
        for position in reversed(range(len(sizes))):
            strides[position] = span
            if lengths[position] > 1 and actual[position] != span:
                return None
            if position in self.padded:
                sizes[position] = actual[position - 1] // span
                slack = sizes[position] - lengths[position]
                if slack < 0 or self.padded[position] not in (-1, sizes[position]):
                    return None
                starts.insert(0, min(offset // span % sizes[position], slack))
                offset -= starts[0] * span
            span *= sizes[position]
        if (offset + span) * tensor.element_size() > tensor.untyped_storage().nbytes():
            return None
        return tensor.as_strided(sizes, strides, offset), starts

    def _describe(self, tensor: torch.Tensor, starts: list[int]) -> torch.Tensor:
        """An empty tensor. As its sizes, numbers reach the program with known ranges."""
        sizes = (0, *starts, *tensor.shape)
        return layout.allocate(sizes, (0,) * len(sizes), torch.bool)

    def open(self, tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The two arguments that stand for the slice, unless it lies otherwise than the example."""
        enclosed = None if tensor.is_conj() or tensor.is_neg() else self._enclose(tensor)
        return enclosed and (enclosed[0], self._describe(tensor, enclosed[1]))

    def open_copy(self, tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[Any, Any]]:
        """A copy of the slice, and the two arguments that stand for the copy."""
        lengths = self._measure(tensor)
        sizes = [max(self.padded.get(n, 0), length) for n, length in enumerate(lengths)]
        whole = tensor.new_empty(sizes)
        strides = [whole.stride(self.axes.index(axis)) for axis in range(tensor.ndim)]
        copy = whole.as_strided(tensor.shape, strides).copy_(tensor)
        return copy, (whole, self._describe(tensor, [0] * len(self.padded)))


def find_window(example: torch.Tensor, is_written: bool) -> Window | None:
    if layout.find_dense_order(example) is not None or not layout.is_plain(example):
        return None
    long_axes = layout.sort_long_axes(example)
    # Kernels read a dense copy faster than scattered elements.
    takes_steps = long_axes[-1][2] > 1
    if takes_steps and not is_written:
        return None
    order = [axis for axis, _, _ in long_axes]
    axes: list[int | None] = [*(axis for axis in range(example.ndim) if axis not in order), *order]
    axes += [None] * takes_steps
    strides = [example.stride(axis) for axis in order] + [1] * takes_steps
    sizes = [example.shape[axis] for axis in order] + [1] * takes_steps
    padded = {}
    for number in range(1, len(strides)):
        if layout.get_hint(strides[number - 1]) % layout.get_hint(strides[number]):
            return None
        size = get_expression(strides[number - 1]) / get_expression(strides[number])
        if size != get_expression(sizes[number]):
            padded[len(axes) - len(strides) + number] = int(size) if size.is_Integer else -1
    return Window(axes, padded)

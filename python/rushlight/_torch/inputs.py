"""Binds the inputs of a graph to arguments, literals and state, and writes back to them.

A tensor in the text is row-major. One that PyTorch lays out otherwise is passed with its axes in
the order of memory, and permuted back inside the function, so that a call copies nothing.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from .._errors import Error
from . import layout
from .module_text import ModuleText
from .sizes import Sizes, get_expression
from .windows import Window
from .writer import Value, as_mutable, spell_tensor_type, spell_type


class Inputs:
    def __init__(self, sizes: Sizes, text: ModuleText, values: dict[Node, Any]) -> None:
        """Each input's value is put into `values`."""
        self._writer, self._sizes, self._text, self._values = sizes.writer, sizes, text, values
        # For each written input, the mutable tensor and the order of its axes.
        self._destinations: dict[Node, tuple[Value, list[int]]] = {}
        # Tensors that have other strides in PyTorch than in the text.
        self._restrided: set[Node] = set()

    def _read(self, node: Node, tensor: Value, order: list[int]) -> Value:
        self._destinations[node] = tensor, order
        type_ = spell_type(node.meta["val"], order)
        return self._writer.add(f"torch.copy.to_vtensor {tensor.name} : {type_}", [type_])[0]

    def bind_argument(
        self, node: Node, name: str, *, is_written: bool = False, order: Sequence[int] = ()
    ) -> None:
        """The function takes a tensor with its axes rearranged into `order`."""
        example, order = node.meta["val"], list(order)
        type_ = spell_type(example, order)
        value = self._writer.add_argument(name, as_mutable(type_) if is_written else type_)
        if isinstance(example, torch.Tensor):
            value = self._read(node, value, order) if is_written else value
            self._sizes.bind_tensor(value, [example.shape[a] for a in order or range(example.ndim)])
            self._bind_permuted(node, value, order)
            return
        if isinstance(example, torch.SymInt) or type(example) is int:
            self._sizes.bind_int(value, example)
        self._values[node] = value

    def _bind_permuted(self, node: Node, tensor: Value, order: list[int]) -> None:
        inverse = sorted(range(len(order)), key=order.__getitem__)
        self._values[node] = self._writer.permute(tensor, inverse, spell_type(node.meta["val"]))
        if not layout.is_laid_out_as(node.meta["val"], order):
            self._restrided.add(node)

    def bind_window(self, node: Node, name: str, window: Window, *, is_written: bool) -> None:
        """The function takes the two arguments that `Window.open` gives."""
        example, writer, starts = node.meta["val"], self._writer, len(window.padded)
        lengths = [1 if axis is None else example.shape[axis] for axis in window.axes]
        sizes = [window.padded.get(position, length) for position, length in enumerate(lengths)]

        def spell(sizes: Sequence[Any]) -> str:
            type_ = spell_tensor_type(sizes, example.dtype)
            return as_mutable(type_) if is_written else type_

        value = writer.add_argument(name, spell(sizes))
        carried = [0, *[-1] * starts, *example.shape]
        carrier = writer.add_argument(f"{name}_window", spell_tensor_type(carried, torch.bool))
        self._sizes.bind_tensor(carrier, carried)
        for position, length in enumerate(lengths):
            if position not in window.padded and not isinstance(length, torch.SymInt):
                continue
            start = writer.make_constant(0)
            if position in window.padded:
                start = self._sizes.measure(carrier, 1 + list(window.padded).index(position))
            axis, sizes[position] = window.axes[position], length
            count = (
                writer.make_constant(1)
                if axis is None
                else self._sizes.measure(carrier, 1 + starts + axis)
            )
            operands = [value, writer.make_constant(position), start, count]
            value = writer.compute("aten.narrow", operands, spell(sizes))
        if window.axes[-1] is None:
            value = writer.compute(
                "aten.squeeze.dim", [value, writer.make_constant(-1)], spell(sizes[:-1])
            )
        order = window.get_order()
        self._bind_permuted(node, self._read(node, value, order) if is_written else value, order)

    def bind_value(self, node: Node, value: Value) -> None:
        """Binds a value that the caller has written."""
        self._values[node] = value

    def bind_number(self, node: Node) -> bool:
        """Binds a constant, or a number that follows from earlier arguments. False if neither."""
        example = node.meta["val"]
        if isinstance(example, int | float | str | None):
            self._values[node] = self._writer.make_constant(example)
        elif isinstance(example, torch.SymInt) and self._sizes.can_compute(get_expression(example)):
            self._values[node] = self._sizes.compute(get_expression(example))
        return node in self._values

    def bind_weight(
        self, node: Node, key: str | None, tensor: torch.Tensor, *, is_written: bool = False
    ) -> None:
        """A tensor with no key is a constant of the program."""
        if is_written:
            self._values[node] = self._read(node, self._text.add_state(key, tensor), [])
        else:
            self._values[node] = self._text.add_literal(key, tensor)
        if not layout.is_laid_out_as(tensor, []):
            self._restrided.add(node)

    def is_written(self, node: Node) -> bool:
        return node in self._destinations

    def write(self, placeholder: Node, contents: Node) -> Value:
        """Updates what was bound as written. Other nodes still see the old value."""
        old, (target, order) = self._values[placeholder], self._destinations[placeholder]
        operands = [old, self._values[contents], self._writer.make_constant(False)]
        new = self._writer.compute("aten.copy", operands, old.type)
        stored = self._writer.permute(new, order, spell_type(placeholder.meta["val"], order))
        self._writer.add_line(
            f"torch.overwrite.tensor.contents {stored.name} overwrites {target.name} : "
            f"{stored.type}, {target.type}"
        )
        return new

    def track_strides(self, node: Node) -> None:
        """Follows the strides of inputs through an op, and refuses one that would read them."""
        if self._restrided.isdisjoint(node.all_input_nodes):
            return
        if layout.reads_strides(node) and node.args[0] in self._restrided:
            raise Error("it depends on the strides of an input or weight; make that contiguous")
        example = node.meta.get("val")
        is_plain = isinstance(example, torch.Tensor) and layout.is_laid_out_as(example, [])
        if layout.get_viewed(node) or not is_plain:
            self._restrided.add(node)

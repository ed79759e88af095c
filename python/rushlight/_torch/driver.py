"""The Python function that calls a graph's segments, and runs the ops that are left to PyTorch."""

import operator
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph_module import _forward_from_src

from . import layout, sizes
from .devices import CPU
from .outputs import Role
from .segments import Partition, Segment


@dataclass
class Driver:
    source: str
    namespace: dict[str, Any]
    # The constants and inner graphs that the source reads from `self`.
    held: types.SimpleNamespace
    # The device of each frozen input that the source reads, by its name in the graph.
    frozen_devices: dict[str, torch.device]

    def make_function(self) -> Callable[..., Sequence[Any]]:
        """It takes the graph's inputs, the call of each segment, and the frozen inputs by name."""
        return types.MethodType(_forward_from_src(self.source, self.namespace), self.held)


def _allocate(
    shape: Any, strides: Any, dtype: torch.dtype, offset: int, device: torch.device
) -> torch.Tensor:
    if offset == 0:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    span = 1 + sum(stride * (size - 1) for size, stride in zip(shape, strides, strict=True))
    memory = torch.empty(offset + max(span, 0), dtype=dtype, device=device)
    return memory.as_strided_(shape, strides, offset)


def _allocate_at_start(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    """FX cannot name PyTorch's own function in the code that it generates."""
    return layout.allocate(shape, strides, dtype)


class _Builder:
    def __init__(self, module: GraphModule, partition: Partition, frozen: Collection[Node]) -> None:
        self.graph, self._repeated = Graph(), partition.repeated
        inputs, self._calls, snapshots = map(self.graph.placeholder, ["inputs", "calls", "frozen"])
        placeholders = module.graph.find_nodes(op="placeholder")
        self.inputs = {node: self._get_item(inputs, n) for n, node in enumerate(placeholders)}
        self._frozen = {node: self._get_item(snapshots, node.name) for node in frozen}
        self.values = self.inputs | self._frozen
        self._symbols: dict[Any, Callable[[], Node]] = {}
        for node in placeholders:
            self._learn_symbols(node)

    def _get_item(self, container: Node, key: Any) -> Node:
        return self.graph.call_function(operator.getitem, (container, key))

    def _learn_symbols(self, node: Node) -> None:
        example, value = node.meta.get("val"), self.values[node]
        if isinstance(example, torch.SymInt):
            self._symbols.setdefault(sizes.get_expression(example), lambda: value)
        for axis, size in enumerate(example.shape if isinstance(example, torch.Tensor) else ()):

            def measure(axis: int = axis) -> Node:
                return self.graph.call_method("size", (value, axis))

            self._symbols.setdefault(sizes.get_expression(size), measure)

    def fetch(self, node: Node, values: dict[Node, Node]) -> Node:
        if node not in values:
            assert node in self._repeated
            values[node] = self._copy(node, values)
        return values[node]

    def _copy(self, node: Node, values: dict[Node, Node]) -> Node:
        """PyTorch's ops get the strides that they were traced with, on which later views rely."""

        def fetch_operand(operand: Node) -> Node:
            value = self.fetch(operand, values)
            if layout.is_restrided(operand) and not layout.reads_layout(node):
                return self.graph.call_method("contiguous", (value,))
            return value

        return self.graph.node_copy(node, fetch_operand)

    def run_eagerly(self, node: Node) -> None:
        self.values[node] = self._copy(node, self.values)
        self._learn_symbols(node)

    def _make_destination(self, node: Node) -> Node | None:
        """A tensor with eager PyTorch's layout, unless only the segment can tell the sizes."""
        example = node.meta["val"]
        offset = 0 if layout.get_viewed(node) else example.storage_offset()
        expressions = [*map(sizes.get_expression, [*example.shape, *example.stride(), offset])]
        if not layout.is_plain(example) or not all(
            sizes.can_evaluate(each, self._symbols) for each in expressions
        ):
            return None

        def apply(function: Callable[..., Any], operands: Sequence[Any]) -> Node:
            return self.graph.call_function(function, tuple(operands))

        *numbers, start = (
            sizes.evaluate(each, self._symbols, lambda constant: constant, apply)
            for each in expressions
        )
        form = tuple(numbers[: example.ndim]), tuple(numbers[example.ndim :]), example.dtype
        if start == 0 and example.is_cpu:
            return apply(_allocate_at_start, form)
        return apply(_allocate, [*form, start, example.device])

    def call(self, number: int, segment: Segment, passed: list[Node], given: set[Node]) -> None:
        """The `given` results reach the user. PyTorch allocates them, so it can resize them."""
        destinations = {}
        for node in segment.results:
            example = node.meta["val"]
            if torch.is_tensor(example) and (node in given or _has_gaps(node)):
                destinations[node] = self._make_destination(node)
        places = tuple(map(destinations.get, segment.results)) if destinations else ()
        operands = self._get_item(self._calls, number), places, *map(self.values.get, passed)
        results = self.graph.call_function(operator.call, operands)
        for position, node in enumerate(segment.results):
            self.values[node] = self._get_item(results, position)
            # On a GPU, PyTorch has allocated them all.
            if node in given and destinations.get(node, False) is None and segment.device == CPU:
                self.values[node] = self.graph.call_method("clone", (self.values[node],))
            self._learn_symbols(node)

    def finish(self, module: GraphModule) -> Driver:
        for node in reversed(self.graph.nodes):
            if node.target is operator.getitem and not node.users:
                self.graph.erase_node(node)
        held = types.SimpleNamespace()
        for node in self.graph.find_nodes(op="get_attr"):
            setattr(held, node.name, operator.attrgetter(node.target)(module))
            node.target = node.name
        code = self.graph.python_code("self")
        read = [node for node, item in self._frozen.items() if item.users]
        return Driver(
            code.src, code.globals, held, {node.name: node.meta["val"].device for node in read}
        )


def _has_gaps(node: Node) -> bool:
    example = node.meta["val"]
    if layout.find_dense_order(example) is None:
        return True
    return not layout.get_viewed(node) and layout.get_hint(example.storage_offset()) != 0


def build_driver(
    module: GraphModule,
    partition: Partition,
    passed: Mapping[Segment, list[Node]],
    roles: Sequence[Role],
    frozen: Collection[Node],
) -> Driver:
    """`passed` has the inputs of each segment, in the order of the calls."""
    builder = _Builder(module, partition, frozen)
    outputs: Any = module.graph.output_node().args[0]
    given = set()
    for node, role in zip(outputs, roles, strict=True):
        while isinstance(node, Node) and role is not Role.INTERNAL:
            given.add(node)
            node = layout.get_viewed(node) if node in partition.repeated else None
    numbers = {segment: number for number, segment in enumerate(passed)}
    for step in partition.steps:
        if isinstance(step, Segment):
            builder.call(numbers[step], step, passed[step], given)
        else:
            builder.run_eagerly(step)
    values = builder.values | builder.inputs
    builder.graph.output(torch.fx.map_arg(list(outputs), lambda x: builder.fetch(x, values)))
    return builder.finish(module)

"""A segment of a graph as text, and as code that can be called."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .. import _native
from .._errors import Error
from .._settings import add_weights
from . import layout
from .higher_order import REPLAYS_RANDOM_NUMBERS
from .importer import Importer
from .outputs import find_writes
from .segments import Segment
from .sizes import Sizes, get_expression
from .windows import Window, find_window
from .writer import INT

# Takes a tuple with the tensor or None that each result goes into, and then the inputs.
SegmentCall = Callable[..., Sequence[Any]]


def _get_ranges(inputs: Sequence[Node]) -> dict[Any, tuple[Any, Any]]:
    """Dynamo's guards keep every call within these."""
    ranges = {}
    for node in inputs:
        for size in getattr(node.meta.get("val"), "shape", ()):
            for symbol in get_expression(size).free_symbols:
                bounds = size.node.shape_env.var_to_range[symbol]
                ranges[symbol] = bounds.lower, bounds.upper
    return ranges


def _draws(node: Node, module: GraphModule) -> bool:
    if node.op == "get_attr":
        inner = getattr(module, str(node.target), None)
        return isinstance(inner, GraphModule) and any(_draws(x, inner) for x in inner.graph.nodes)
    if node.target in REPLAYS_RANDOM_NUMBERS:
        return True
    # Attention has the tag for the sake of a dropout that its CPU kernel does not offer.
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


class Translation:
    def __init__(
        self, module: GraphModule, segment: Segment, frozen: Collection[Node], dtype: torch.dtype
    ) -> None:
        """`dtype` is PyTorch's default one."""
        self.importer = importer = Importer(Sizes(_get_ranges(segment.inputs)), dtype)
        own = set(segment.nodes)
        written = {node.args[0] for node in find_writes(module.graph) if node in own}
        # The inputs that a call passes. A window takes two arguments.
        self.passed: list[Node] = []
        self._windows: dict[int, tuple[Window, bool]] = {}
        self._keys: dict[Node, str] = {}
        self._names: list[str] = []
        self._input_orders: list[list[int]] = []

        # Tensors come first, so that the ints that are their sizes need not be passed.
        for node in sorted(segment.inputs, key=lambda x: not torch.is_tensor(x.meta["val"])):
            if node in frozen:
                self._keys[node] = f"input.{len(self._keys)}"
                importer.inputs.bind_weight(node, self._keys[node], node.meta["val"])
            elif not importer.inputs.bind_number(node):
                self._bind(node, node in written)
        self._is_random = any(_draws(node, module) for node in segment.nodes)
        if self._is_random:
            importer.writer.call("aten.manual_seed", [importer.writer.add_argument("seed", INT)])
            self._names.append("seed")

        importer.add_nodes(module, segment.nodes)
        self._result_orders = [layout.find_stored_order(node) for node in segment.results]
        results = map(importer.get_result, segment.results, self._result_orders)
        self.text = importer.text.finish("main", list(results))

    def _bind(self, node: Node, is_written: bool) -> None:
        # Equal layers then have equal text, and are compiled once.
        name, example = f"arg{len(self._names)}", node.meta["val"]
        if window := find_window(example, is_written) if torch.is_tensor(example) else None:
            self._windows[len(self.passed)] = window, is_written
            self.importer.inputs.bind_window(node, name, window, is_written=is_written)
            orders: list[list[int]] = [[], []]
        else:
            orders = [layout.find_stored_order(node)]
            self.importer.inputs.bind_argument(node, name, is_written=is_written, order=orders[0])
        self.passed.append(node)
        self._input_orders += orders
        self._names += [node.name] * len(orders)

    def load(
        self, compiled: _native.Session, frozen: Mapping[Node, torch.Tensor], threads: int | None
    ) -> SegmentCall:
        importer = self.importer
        # Segments with equal text share `compiled`, but not their weights.
        session = copy.copy(compiled)
        add_weights(
            session, {key: importer.text.weights[key] for key in importer.text.constant_keys}
        )
        for node, key in self._keys.items():
            session.share_array(key, frozen[node])
        orders = self._input_orders, self._result_orders
        caller = _native.Caller(session.load(threads), 0, self._names, True, *orders)
        call: SegmentCall = caller.call_into
        if self._is_random:
            call = _add_seed(call)
        return _open_windows(call, self._windows) if self._windows else call


def _add_seed(call: SegmentCall) -> SegmentCall:
    return lambda *arguments: call(*arguments, int(torch.randint(2**62, (), device="cpu")))


def _open_windows(call: SegmentCall, windows: Mapping[int, tuple[Window, bool]]) -> SegmentCall:
    def attempt(destinations: Any, inputs: Sequence[Any], copies: bool) -> Sequence[Any]:
        arguments, written = [], []
        for position, value in enumerate(inputs):
            if position not in windows:
                arguments.append(value)
                continue
            window, is_written = windows[position]
            if copies or not (opened := window.open(value)):
                dense, opened = window.open_copy(value)
                written += [(value, dense)] * is_written
            arguments += opened
        results = call(destinations, *arguments)
        for value, dense in written:
            value.data.copy_(dense)
        return results

    def call_with_windows(destinations: Any, *inputs: Any) -> Sequence[Any]:
        try:
            return attempt(destinations, inputs, copies=False)
        except Error as error:
            # What encloses them may overlap where the slices themselves do not.
            if error.kind != "aliased_arguments":
                raise
        return attempt(destinations, inputs, copies=True)

    return call_with_windows

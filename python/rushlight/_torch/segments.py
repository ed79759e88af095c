"""Splits a graph into runs of compiled ops, between the ops that PyTorch runs.

Views and arithmetic on sizes belong to no step. They cost nothing, so each step that uses one
repeats it, and only whole tensors pass between steps.

A segment runs on one device. The CPU's small ops between a GPU's, such as an optimizer's counting,
gather in a segment that runs before, so that they do not cut the GPU's into pieces.
"""

import operator
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from . import layout
from .devices import CPU, find_device

_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(eq=False)
class Segment:
    device: torch.device
    # In the graph's order, with the repeated ones.
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), _NUMBERS)


class Partition:
    def __init__(self, graph: Graph, eager: Collection[Node], own_views: Collection[Node]) -> None:
        """PyTorch runs the `eager` nodes. The `own_views` are computed, although they are views."""
        self.steps: list[Segment | Node] = []
        self.repeated: set[Node] = set()
        self._homes: dict[Node, Segment] = {}
        # At most the CPU's and one GPU's.
        self._open: dict[torch.device, Segment] = {}
        for node in graph.nodes:
            if node.op in ("get_attr", "call_function"):
                self._place(node, node in eager, node in own_views)
        self._close()
        self._connect(graph)

    def _close(self) -> None:
        self.steps += sorted(self._open.values(), key=lambda segment: segment.device != CPU)
        self._open = {}

    def _reach(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """Their operands, and those of each repeated one among them, and so on."""
        pending, seen = list(nodes), set()
        while pending:
            for operand in pending.pop().all_input_nodes:
                if operand not in seen:
                    seen.add(operand)
                    yield operand
                    if operand in self.repeated:
                        pending.append(operand)

    def _reads_open_segment(self, node: Node) -> bool:
        return any(self._homes.get(each) in self._open.values() for each in self._reach([node]))

    def _must_follow(self, node: Node, segment: Segment) -> bool:
        """Whether it reads a result of the open segment, or writes what that reads."""
        if any(self._homes.get(each) is segment for each in self._reach([node])):
            return True
        if node.target is not torch.ops.aten.copy_.default:
            return False
        pending = [node.all_input_nodes[0]]
        while pending:
            users = pending.pop().users
            if any(self._homes.get(user) is segment for user in users):
                return True
            pending += (user for user in users if user in self.repeated)
        return False

    def _find_home(self, node: Node) -> Segment:
        gpu = next((device for device in self._open if device != CPU), None)
        device = find_device(node) or gpu or CPU
        if gpu and device != gpu and (device != CPU or self._must_follow(node, self._open[gpu])):
            self._close()
        return self._open.setdefault(device, Segment(device))

    def _is_repeated(self, node: Node) -> bool:
        if node.op == "get_attr" or layout.get_viewed(node):
            return True
        if layout.reads_layout(node):
            # The segment that has the tensor can give the number, and need not store the tensor.
            return not self._reads_open_segment(node)
        return _is_number(node) and all(map(_is_number, node.all_input_nodes))

    def _place(self, node: Node, is_eager: bool, is_own_view: bool) -> None:
        if (
            node.target is operator.getitem
            and (source := node.all_input_nodes[0]) not in self.repeated
        ):
            if source in self._homes:
                self._homes[node] = self._homes[source]
            else:
                self.steps.append(node)
        elif is_eager:
            # A number that the open segment has no part in can be worked out before it.
            if not _is_number(node) or node.is_impure() or self._reads_open_segment(node):
                self._close()
            self.steps.append(node)
        elif self._is_repeated(node) and not (
            is_own_view and layout.find_base(node) in self._homes
        ):
            self.repeated.add(node)
        else:
            self._homes[node] = self._find_home(node)

    def _connect(self, graph: Graph) -> None:
        order = {node: position for position, node in enumerate(graph.nodes)}
        for node, segment in self._homes.items():
            segment.nodes.append(node)
        eager = [step for step in self.steps if isinstance(step, Node)]
        needed = set(self._reach([*eager, graph.output_node()]))
        for segment in (step for step in self.steps if isinstance(step, Segment)):
            outside = [x for x in self._reach(segment.nodes) if self._homes.get(x) is not segment]
            segment.nodes += [node for node in outside if node in self.repeated]
            segment.nodes.sort(key=order.__getitem__)
            segment.inputs = [node for node in outside if node not in self.repeated]
            segment.inputs.sort(key=order.__getitem__)
            needed.update(segment.inputs)
        for node, segment in self._homes.items():
            if node in needed:
                segment.results.append(node)

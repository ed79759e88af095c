"""How the outputs of a graph get the strides and aliases that they have in eager PyTorch.

Compiled code makes only fresh tensors. So an output that is a view is either computed as a tensor
of its own, or made by PyTorch from what it views, which costs no more than setting its strides.
"""

import collections
import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from . import layout


class Role(enum.Enum):
    # The caller gets it.
    RESULT = enum.auto()
    # AOTAutograd makes the caller's view anew, from this one's sizes, strides and offset.
    ALIAS = enum.auto()
    ALIAS_OF_INPUT = enum.auto()
    # A gradient, or what is saved for the backward pass.
    INTERNAL = enum.auto()


def find_writes(graph: Graph) -> list[Node]:
    """The `copy_`s that end a functional graph."""
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    return [node for node in copies if node.args[0].op == "placeholder"]


def view_written_inputs(graph: Graph, roles: Sequence[Role]) -> None:
    """Makes the outputs that view a written input do so, where they view its new value."""
    writes, end = find_writes(graph), graph.output_node()
    inputs = {node: write.args[0] for write in writes for node in (write, write.args[1])}

    def redirect(node: Node) -> Any:
        if node in inputs:
            return inputs[node]
        viewed = layout.get_viewed(node)
        if not viewed or (source := redirect(viewed)) is viewed:
            return node
        with graph.inserting_before(end):
            return graph.node_copy(node, lambda operand: source if operand is viewed else operand)

    outputs: Any = end.args[0]
    pairs = zip(outputs, roles, strict=True)
    end.args = ([redirect(node) if role is Role.ALIAS_OF_INPUT else node for node, role in pairs],)


def _covers(view: Node, base: Node) -> bool:
    example = view.meta["val"]
    whole = base.meta["val"]
    return (
        isinstance(whole, torch.Tensor)
        and layout.find_dense_order(example) is not None
        and layout.get_hint(example.numel()) == layout.get_hint(whole.numel())
    )


def find_own_views(outputs: Sequence[Any], roles: Sequence[Role]) -> set[Node]:
    """The views that can be computed in place of their bases, as no one can see the rest of those.

    Of `logits[:, -1]`, the compiler then works out only the last row.
    """
    nodes = [pair for pair in zip(outputs, roles, strict=True) if isinstance(pair[0], Node)]
    sharers = collections.Counter(layout.find_base(node) for node, _ in nodes)
    views = set()
    for node, role in nodes:
        base = layout.find_base(node)
        if sharers[base] > 1 or base.op != "call_function":
            continue
        while (viewed := layout.get_viewed(node)) and not layout.is_plain(node.meta["val"]):
            node = viewed
        if node is not base and (
            role is Role.RESULT or (role is Role.INTERNAL and _covers(node, base))
        ):
            views.add(node)
    return views

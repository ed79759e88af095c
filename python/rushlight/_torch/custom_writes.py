"""Lets a custom op write an input where it lies.

A functional graph gives the op a copy, and copies that back at the end. For a KV cache, that would
cost the whole cache on every call.
"""

import operator
from typing import Any

from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from . import layout
from .outputs import find_writes

_CLONED = "_only_clone_these_bases"


def _get_bases(writer: Node) -> list[Node]:
    """The tensors that it writes."""
    bases: Any = writer.kwargs["_all_bases"]
    return list(bases)


def _find_writer(value: Node) -> tuple[Node, int] | None:
    """The op that gives this new value, and the place of the old one among its bases."""
    if value.target is not operator.getitem:
        return None
    operands: Any = value.args
    writer, index = operands
    if writer.target is not auto_functionalized_v2:
        return None
    # The new values follow the op's own results.
    place = index - (len(writer.meta["val"]) - len(_get_bases(writer)))
    return (writer, place) if place >= 0 else None


def _ends_at(value: Node, writer: Node, write: Node) -> bool:
    """Whether the writer is the last to see the value, and only as what it writes."""
    operands = pytree.tree_leaves(writer.kwargs)
    return operands.count(value) == 1 and all(
        user in (writer, write) or (user < writer and not layout.get_viewed(user))
        for user in value.users
    )


def write_in_place(graph: Graph) -> None:
    """Drops each final copy whose source only custom ops have made from its target."""
    outputs = {layout.find_base(node) for node in graph.output_node().all_input_nodes}
    for write in find_writes(graph):
        target, value = write.all_input_nodes[0], write.all_input_nodes[-1]
        is_seen, steps = value in outputs or bool(write.users), []
        while not is_seen and (step := _find_writer(value)):
            steps.append(step)
            value = _get_bases(step[0])[step[1]]
            is_seen = not _ends_at(value, step[0], write)
        if is_seen or value is not target:
            continue
        for writer, place in steps:
            cloned: Any = writer.kwargs.get(_CLONED, range(len(_get_bases(writer))))
            writer.update_kwarg(_CLONED, tuple(each for each in cloned if each != place))
        graph.erase_node(write)

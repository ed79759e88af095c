"""Leaves to PyTorch the outputs of a graph that share memory with an input or with each other.

A compiled function returns only fresh tensors. Such outputs must be true views, and making them
costs no more than setting their sizes and strides.
"""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .layout import get_viewed

# Gives the graph's outputs, from its inputs and the results of the compiled function.
Epilogue = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]


def _skip_write(node: Node) -> Any:
    return node.args[0] if node.target is torch.ops.aten.copy_.default else node


def _find_base(node: Node) -> Node:
    while viewed := get_viewed(node := _skip_write(node)):
        node = viewed
    return node


def split_outputs(graph: Graph, outputs: Sequence[Any]) -> tuple[list[Node], Epilogue | None]:
    """The nodes to compute, and an epilogue unless they are the outputs themselves."""
    sharers = collections.Counter(_find_base(x) for x in outputs if isinstance(x, Node))
    positions = {node: n for n, node in enumerate(graph.find_nodes(op="placeholder"))}
    epilogue = Graph()
    inputs, results = epilogue.placeholder("inputs"), epilogue.placeholder("results")
    computed: list[Node] = []
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        node = _skip_write(node)
        if node in copies:
            return copies[node]
        base = _find_base(node)
        if node in positions:
            copies[node] = epilogue.call_function(operator.getitem, (inputs, positions[node]))
        elif node is not base and (base in positions or sharers[base] > 1):
            copies[node] = epilogue.node_copy(node, copy)
        else:
            copies[node] = epilogue.call_function(operator.getitem, (results, len(computed)))
            computed.append(node)
        return copies[node]

    epilogue.output(torch.fx.map_arg(list(outputs), copy))
    if computed == list(outputs):
        return computed, None
    return computed, GraphModule(torch.nn.Module(), epilogue).forward

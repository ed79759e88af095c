"""Which activations a forward graph saves for its backward graph, and in what layout.

A convolution leaves its result with the channels last, whatever the strides of its operands, and
the ops after it keep that order. Only the backward graph sees a saved activation, so it need not be
transposed into eager PyTorch's layout, and then back.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from . import layout

aten = torch.ops.aten


def _skip_copies(node: Any) -> Any:
    while node.target in (aten.clone.default, aten.alias.default, aten.detach.default):
        node = node.args[0]
    return node


def _get_bounds(numbers: Sequence[Any]) -> tuple[Any, ...]:
    """With the defaults of `hardtanh`."""
    return (*numbers, *(-1, 1)[len(numbers) :])


def mask_by_clamped_results(joint: Graph) -> None:
    """Has the gradient of a `hardtanh`, such as ReLU6, read its result in place of its input.

    Both are at or beyond a bound in the same places, and the next layer saves the result anyway.
    """
    outputs = {layout.find_base(node) for node in joint.output_node().all_input_nodes}
    results = {
        (_skip_copies(node.args[0]), _get_bounds(node.args[1:])): node
        for node in joint.find_nodes(op="call_function", target=aten.hardtanh.default)
        # The caller may overwrite what it gets.
        if node not in outputs and not node.kwargs
    }
    for node in joint.find_nodes(op="call_function", target=aten.hardtanh_backward.default):
        bounds = node.args[2:]
        # Every dtype holds these exactly.
        are_exact = all(
            isinstance(each, int | float) and each in range(-256, 257) for each in bounds
        )
        result = results.get((_skip_copies(node.args[1]), bounds))
        if are_exact and result and result < node:
            node.update_arg(1, result)


def _find_images(graph: Graph) -> set[Node]:
    """The nodes that follow from a convolution, with no view that might move the channels."""
    images: set[Node] = set()
    for node in graph.nodes:
        example = node.meta.get("val")
        first = example[0] if isinstance(example, list | tuple) and example else example
        if not isinstance(first, torch.Tensor) or first.ndim not in (4, 5):
            continue
        follows = not images.isdisjoint(node.all_input_nodes) and not layout.get_viewed(node)
        if follows or node.target is aten.convolution.default:
            images.add(node)
    return images


def _find_private(saved: list[Node], outputs: list[Node]) -> Iterator[Node]:
    """Those whose memory no other output shares."""
    bases = [layout.find_base(node) for node in outputs]
    return (node for node in saved if bases.count(node) == 1)


def save_channels_last(forward: Graph, backward: Graph, result_count: int) -> None:
    """The outputs of `forward` after the first `result_count` are what it saves."""
    if any(map(layout.reads_strides, [*forward.nodes, *backward.nodes])):
        return
    outputs = forward.output_node().args[0]
    assert isinstance(outputs, list | tuple)
    images = _find_images(forward)
    saved = [node for node in outputs[result_count:] if isinstance(node, Node) and node in images]
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    for node in _find_private(saved, [node for node in outputs if isinstance(node, Node)]):
        if node.name in inputs and layout.is_laid_out_as(node.meta["val"], []):
            layout.store_channels_last(node)
            layout.store_channels_last(inputs[node.name])

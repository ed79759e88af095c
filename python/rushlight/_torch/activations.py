"""The layout of the activations that a forward graph saves for its backward graph.

A convolution leaves its result with the channels last, whatever the strides of its operands, and
the ops after it keep that order. Only the backward graph sees a saved activation, so it need not be
transposed into eager PyTorch's layout, and then back.
"""

from collections.abc import Iterator

import torch
from torch.fx import Graph, Node

from . import layout


def _find_images(graph: Graph) -> set[Node]:
    """The nodes that follow from a convolution, with no view that might move the channels."""
    images: set[Node] = set()
    for node in graph.nodes:
        example = node.meta.get("val")
        first = example[0] if isinstance(example, list | tuple) and example else example
        if not isinstance(first, torch.Tensor) or first.ndim not in (4, 5):
            continue
        follows = not images.isdisjoint(node.all_input_nodes) and not layout.get_viewed(node)
        if follows or node.target is layout.aten.convolution.default:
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

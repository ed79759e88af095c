"""On which device each node of a graph runs. PyTorch moves what passes between two."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

aten = torch.ops.aten
CPU = torch.device("cpu")
_COPIES = aten._to_copy, aten.copy, aten.copy_, torch.ops.prims.device_put
_INDEXING = aten.index, aten.index_put, aten._unsafe_index, aten._unsafe_index_put


def list_tensors(nodes: Iterable[Node]) -> list[torch.Tensor]:
    examples = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return [example for example in examples if isinstance(example, torch.Tensor)]


def uses_gpu(graph: Graph) -> bool:
    return any(tensor.is_cuda for tensor in list_tensors(graph.nodes))


def find_device(node: Node) -> torch.device | None:
    """That of its results, or else of its operands. None if it works on numbers alone."""
    tensors = list_tensors([node]) or list_tensors(node.all_input_nodes)
    return next((each.device for each in tensors if each.is_cuda), CPU if tensors else None)


def mixes_devices(node: Node) -> bool:
    """A kernel on a GPU takes a tensor of rank 0 from the CPU, as PyTorch's do, but no other."""
    device, operands = find_device(node), list_tensors(node.all_input_nodes)
    tensors = list_tensors([node]) + [each for each in operands if each.is_cuda or each.ndim]
    return any(each.device != device for each in tensors)


def is_transfer(node: Node) -> bool:
    """Whether the program itself asks here for data to move."""
    return getattr(node.target, "overloadpacket", None) in _COPIES and mixes_devices(node)


def move_indices(graph: Graph) -> None:
    """Spells out the transfer that PyTorch makes when the CPU's indices select from a GPU."""
    for node in graph.nodes:
        if not isinstance(node.target, OpOverload) or node.target.overloadpacket not in _INDEXING:
            continue
        device = find_device(node)
        for operand in node.all_input_nodes:
            example: Any = operand.meta.get("val")
            if torch.is_tensor(example) and example.ndim and example.device != device:
                with graph.inserting_before(node):
                    moved = graph.call_function(
                        aten._to_copy.default, (operand,), {"device": device}
                    )
                moved.meta = node.meta | {"val": example.to(device)}
                node.replace_input_with(operand, moved)

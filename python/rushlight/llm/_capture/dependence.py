"""What a traced graph's values depend on, which tells whether it serves more than its example."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node

from ..._torch.sizes import get_expression

# Arguments that only say how large a result is.
_SHAPE_ARGUMENTS = {"size", "shape", "sizes", "end", "length"}


def _get_symbols(operand: Any) -> set[Any]:
    """Those in a number. A tensor has none."""
    example: Any = operand.meta.get("val") if isinstance(operand, Node) else None
    is_number = isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
    return set(example.node.expr.free_symbols) if is_number else set()


def computes_with(module: GraphModule, size: Any) -> bool:
    """Whether a tensor's elements may depend on the size, beyond how many of them there are."""
    symbols = get_expression(size).free_symbols
    for node in module.graph.nodes:
        if isinstance(node.target, OpOverload):
            names = (argument.name for argument in node.target._schema.arguments)
            for name, value in (dict(zip(names, node.args, strict=False)) | node.kwargs).items():
                operands = value if isinstance(value, list | tuple) else [value]
                if name not in _SHAPE_ARGUMENTS and any(
                    symbols & _get_symbols(x) for x in operands
                ):
                    return True
    return False


def find_read_inputs(module: GraphModule) -> set[int]:
    """The numbers of the placeholders whose elements reach the result."""
    needed = {module.graph.output_node()}
    for node in reversed(module.graph.nodes):
        if node in needed:
            # A copy overwrites its first operand.
            is_copy = node.target is torch.ops.aten.copy_.default
            needed.update(node.all_input_nodes[is_copy:])
    placeholders = module.graph.find_nodes(op="placeholder")
    return {number for number, node in enumerate(placeholders) if node in needed}

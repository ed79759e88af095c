"""The functions that a graph from a file may call. PyTorch calls them while it traces."""

import re

import torch
import torch.ao.quantization.fx._decomposed  # Registers the ops of quantised models.
from torch._ops import OpOverload

from .. import decompositions

_ON_NUMBERS = re.compile(
    r"_operator\.(eq|ne|l[et]|g[et]|and_|or_|[lr]shift)"
    r"|_operator\.(neg|pos|add|sub|mul|floordiv|truediv|mod|pow)"
    r"|math\.(trunc|floor|ceil)"
    r"|torch\.(sym_(not|int|float|ite|max|min)|_?sym_sqrt)"
    r"|torch\.ops\.aten\.(_assert_scalar|sym_constrain_range(_for_size)?)\.default"
)
_ON_GRAPHS = re.compile(
    r"torch\.ops\.higher_order\.(cond|while_loop|scan|associative_scan|map_impl)"
    r"|torch\.ops\.higher_order\.(wrap_with_set_grad_enabled|wrap_with_autocast)"
)


def _computes_on_tensors(op: OpOverload) -> bool:
    # TorchScript's own ops have no kernel, and one of them writes files.
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    if decompositions.is_defined(op):
        return True
    if op.namespace not in ("aten", "prims", "quantized_decomposed"):
        return False
    # This leaves out those that act on the process or on files, such as `from_file`.
    takes_tensor = any("Tensor" in str(first.type) for first in op._schema.arguments[:1])
    return takes_tensor or op in decompositions.get_for_export()


def is_allowed(target: str) -> bool:
    if _ON_NUMBERS.fullmatch(target) or _ON_GRAPHS.fullmatch(target):
        return True
    if not (match := re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target, re.ASCII)):
        return False
    op: object = torch.ops
    for name in match.groups():
        op = getattr(op, name, None)
    return isinstance(op, OpOverload) and _computes_on_tensors(op)

"""Which ops PyTorch runs under `torch.compile`, and the warning that says so."""

import operator
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from .. import _compiler
from .._errors import Error
from .._settings import FallbackWarning
from . import devices, higher_order, layout
from .callers import PerCompiledFunction
from .higher_order import find_wrapped_op
from .op_calls import get_op_name
from .writer import explain_unsupported

# For each node that PyTorch runs, why. It is empty if the op simply has no definition.
Reasons = dict[Node, str]
_MIXED = "its tensors are on several devices"


# Rushlight defines these for programs that have no PyTorch to turn to.
_BETTER_IN_PYTORCH = {
    torch.ops.aten._linalg_eigh.default,
    torch.ops.aten._linalg_svd.default,
    torch.ops.aten.linalg_pinv.atol_rtol_tensor,
}


def is_allowed(flags: Mapping[str, Any]) -> bool:
    if "fallback" in flags:
        return bool(flags["fallback"])
    setting = os.environ.get("RUSHLIGHT_FALLBACK") or "1"
    if setting not in ("0", "1"):
        raise Error(f"RUSHLIGHT_FALLBACK is {setting!r}, but must be 0 or 1", "usage")
    return setting == "1"


def _explain(node: Node) -> str | None:
    if higher_order.is_ordered_check(node):
        return None
    if isinstance(node.target, HigherOrderOperator) and node.target not in higher_order.RULES:
        return ""
    op = find_wrapped_op(node) or node.target
    if op in _BETTER_IN_PYTORCH:
        return "LAPACK is faster, and chooses the signs that eager PyTorch gives"
    # The tracer has rules of its own for some ops that give no tensor, such as assertions.
    is_undefined = isinstance(op, OpOverload) and not _compiler.is_op_defined(get_op_name(op))
    if is_undefined and (not str(op).startswith("aten.") or devices.list_tensors([node])):
        return ""
    tensors = devices.list_tensors([node, *node.all_input_nodes])
    if reason := next(filter(None, map(explain_unsupported, tensors)), None):
        return reason
    if node.target is not operator.getitem and any(each.is_cuda for each in tensors):
        return _MIXED if devices.mixes_devices(node) else None
    return None


def find_foreseeable(module: GraphModule) -> Reasons:
    """The nodes that need no attempt at compiling to be ruled out."""
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    return {node: reason for node in calls if (reason := _explain(node)) is not None}


def find_transfers(module: GraphModule) -> Reasons:
    """PyTorch always runs these, which is no fallback. Raises Error for others that it would."""
    mixed = [node for node, why in find_foreseeable(module).items() if why == _MIXED]
    if other := next((node for node in mixed if not devices.is_transfer(node)), None):
        raise Error(f"{other.target}: {_MIXED}; move them to one", "unsupported")
    return dict.fromkeys(mixed, _MIXED)


def find_alike(refused: Node) -> list[Node]:
    """The nodes that apply its op to operands of the same types, and would be refused too."""

    def describe_operand(operand: Node) -> str:
        example = operand.meta.get("val", operand)
        if isinstance(example, torch.Tensor) and example.layout == torch.strided:
            return str((example.dtype, example.shape, example.stride(), example.device))
        return str(example)

    def describe(node: Node) -> str:
        return repr(torch.fx.map_arg((node.args, node.kwargs), describe_operand))

    wanted = describe(refused)
    calls = refused.graph.find_nodes(op="call_function", target=refused.target)
    return [node for node in calls if describe(node) == wanted]


def name_ops(reasons: Reasons) -> dict[str, str]:
    """Leaves out Python's own work, such as arithmetic on numbers, and transfers."""
    names = {}
    for node, reason in reasons.items():
        op = find_wrapped_op(node) or node.target
        if (
            isinstance(op, OpOverload)
            and not layout.reads_layout(node)
            and not devices.is_transfer(node)
        ):
            name = str(op).removesuffix(".default")
            names[name] = reason.removeprefix(f"{name}: ")
        elif isinstance(op, HigherOrderOperator):
            names[f"higher_order.{op.name()}"] = reason
    return names


class Reporter:
    """Names each op once."""

    def __init__(self) -> None:
        self._reported: set[str] = set()

    def report(self, reasons: Mapping[str, str]) -> None:
        lines = [
            f"\n  {name}: {reasons[name] or 'it is not defined'}"
            for name in sorted(reasons.keys() - self._reported)
        ]
        if lines:
            message = (
                f"PyTorch runs the following, and Rushlight all else:{''.join(lines)}\n"
                'options={"fallback": False} makes this an error'
            )
            warnings.warn(message, FallbackWarning, stacklevel=1)
            self._reported |= reasons.keys()


get_reporter = PerCompiledFunction(Reporter).get

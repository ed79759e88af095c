"""Python's arithmetic on sizes and other numbers, as it appears in FX graphs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .writer import BOOL, FLOAT, INT, Value, Writer

# The op for each function, and its result's type where that is not the operands'.
_BINARY: dict[Callable[..., Any], tuple[str, str | None]] = {
    operator.add: ("aten.add", None),
    operator.sub: ("aten.sub", None),
    operator.mul: ("aten.mul", None),
    operator.floordiv: ("aten.floordiv", None),
    operator.mod: ("aten.remainder", None),
    operator.truediv: ("aten.div", FLOAT),
    operator.pow: ("aten.pow", FLOAT),
    math.pow: ("aten.pow", FLOAT),
    torch.sym_min: ("prim.min", None),
    torch.sym_max: ("prim.max", None),
    min: ("prim.min", None),
    max: ("prim.max", None),
    operator.eq: ("aten.eq", BOOL),
    operator.ne: ("aten.ne", BOOL),
    operator.lt: ("aten.lt", BOOL),
    operator.le: ("aten.le", BOOL),
    operator.gt: ("aten.gt", BOOL),
    operator.ge: ("aten.ge", BOOL),
    operator.and_: ("aten.__and__", None),
    operator.or_: ("aten.__or__", None),
}
_UNARY: dict[Callable[..., Any], tuple[str, str | None]] = {
    operator.neg: ("aten.neg", None),
    operator.abs: ("prim.abs", None),
    math.floor: ("aten.floor", INT),
    math.ceil: ("aten.ceil", INT),
    math.trunc: ("aten.Int", INT),
    torch.sym_int: ("aten.Int", INT),
    torch.sym_float: ("aten.Float", FLOAT),
    torch._sym_sqrt: ("aten.sqrt", FLOAT),  # type: ignore[attr-defined]
    math.sqrt: ("aten.sqrt", FLOAT),
}


def apply(writer: Writer, function: Callable[..., Any], operands: Sequence[Value]) -> Value | None:
    """Gives None if the function is not one of Python's on numbers."""
    if not all(operand.type in (INT, FLOAT, BOOL) for operand in operands):
        return None
    if function in (operator.not_, torch.sym_not):
        return writer.compute("aten.__not__", operands, BOOL)
    table = {1: _UNARY, 2: _BINARY}.get(len(operands), {})
    if function not in table:
        return None
    name, result = table[function]
    kinds = list(dict.fromkeys(operand.type for operand in operands))
    if len(kinds) > 1 and BOOL in kinds:
        as_ints = [
            writer.compute("aten.Int.bool", [x], INT) if x.type == BOOL else x for x in operands
        ]
        return apply(writer, function, as_ints)
    overload = "_".join(kind.removeprefix("!torch.") for kind in kinds)
    result = result or (FLOAT if FLOAT in kinds else kinds[0])
    return writer.compute(f"{name}.{overload}", operands, result)

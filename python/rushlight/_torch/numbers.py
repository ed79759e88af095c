"""Python's arithmetic on sizes and other numbers, as it appears in FX graphs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .writer import BOOL, FLOAT, INT, NONE, Value, Writer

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
    operator.xor: ("aten.__xor__", None),
    operator.lshift: ("aten.__lshift__", None),
    operator.rshift: ("aten.__rshift__", None),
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
    **{
        getattr(torch, f"_sym_{name}"): (f"aten.{name}", FLOAT)
        for name in ("sin", "cos", "tan", "tanh", "atan")
    },
}


def _round(writer: Writer, number: Value) -> Value:
    if number.type == FLOAT:
        number = writer.compute("aten.round.float", [number], FLOAT)
    return writer.compute(f"aten.Int.{number.type.removeprefix('!torch.')}", [number], INT)


def _raise_int(writer: Writer, base: Value, exponent: Value) -> Value:
    """TorchScript's power of two ints is a float, so it is worked out in a tensor."""
    type_ = "!torch.vtensor<[],si64>"
    tensor = writer.compute("prim.NumToTensor.Scalar", [base], type_)
    power = writer.compute("aten.pow.Tensor_Scalar", [tensor, exponent], type_)
    return writer.compute("aten.Int.Tensor", [power], INT)


def apply(writer: Writer, function: Callable[..., Any], operands: Sequence[Value]) -> Value | None:
    """Gives None if the function is not one of Python's on numbers."""
    if function is round and operands[-1].type == NONE:
        operands = operands[:-1]
    if not all(operand.type in (INT, FLOAT, BOOL) for operand in operands):
        return None
    if function in (operator.not_, torch.sym_not):
        return writer.compute("aten.__not__", operands, BOOL)
    if function is round and len(operands) == 1:
        return _round(writer, operands[0])
    if function is operator.pow and all(operand.type == INT for operand in operands):
        return _raise_int(writer, *operands)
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

"""The file's two kinds of Python expression: symbolic sizes, and the guards on its inputs."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions

from ..._errors import Error
from ..sizes import get_expression

SYMBOL = r"[a-z]{1,3}[0-9]{1,6}"
_FIRST_ARGUMENTS = {"Symbol": SYMBOL, "Float": r"-?[0-9.]+(e[-+]?[0-9]+)?"}
_CLASSES = re.compile(
    "Symbol|Float|Integer|Rational|Add|Mul|Pow|Max|Min|Abs|floor|ceiling|Piecewise|ExprCondPair"
    "|And|Or|Not|Equality|Unequality|(Strict)?(Less|Greater)Than|Where|Identity|[LR]Shift"
    "|(Floor|Clean|Ceil|FloatTrue|IntTrue)Div|(Python)?Mod|ModularIndexing|PowByNatural|FloatPow"
    "|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|IsNonOverlappingAndDenseIndicator"
    "|(OpaqueUnaryFn|BitwiseFn_bitwise)_[a-z0-9]+"
)
_KEYWORDS = {"integer", "real", "positive", "nonnegative", "precision"}


def _is_plain_size(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            return True
        case ast.Name("true" | "false" | "oo"):
            return True
        case ast.Call(ast.Name(name), arguments, keywords) if _CLASSES.fullmatch(name):
            if not all(each.arg in _KEYWORDS and _is_plain_size(each.value) for each in keywords):
                return False
            # SymPy's other classes would evaluate a string.
            match arguments:
                case [ast.Constant(str(text))] if name in _FIRST_ARGUMENTS:
                    return bool(re.fullmatch(_FIRST_ARGUMENTS[name], text))
            return all(map(_is_plain_size, arguments))
    return False


def screen_size(text: str) -> str:
    """Gives text that only builds an expression of SymPy's, which PyTorch does with `eval`."""
    tree = ast.parse(text, mode="eval").body
    if not _is_plain_size(tree):
        raise Error(f"the size {text!r:.200} is not plain arithmetic", "unsupported")
    return ast.unparse(tree)


# By the names of Python's functions, and of the classes of its operators in `ast`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Pow": operator.pow,
    "USub": operator.neg,
    "FloorDiv": functions.FloorDiv,
    "Mod": functions.PythonMod,
    "Div": functions.FloatTrueDiv,
    "Eq": sympy.Eq,
    "NotEq": sympy.Ne,
    "Lt": sympy.Lt,
    "LtE": sympy.Le,
    "Gt": sympy.Gt,
    "GtE": sympy.Ge,
    "And": sympy.And,
    "Or": sympy.Or,
    "Not": sympy.Not,
    "max": functions.Max,
    "min": functions.Min,
    "torch.sym_max": functions.Max,
    "torch.sym_min": functions.Min,
    "float": functions.ToFloat,
    "torch.sym_float": functions.ToFloat,
    "round": functions.RoundToInt,
    "math.floor": functions.FloorToInt,
    "math.ceil": functions.CeilToInt,
    "math.trunc": functions.TruncToInt,
}


def _read_path(node: ast.expr) -> list[Any]:
    match node:
        case ast.Name("L"):
            return []
        case ast.Subscript(owner, ast.Constant(key)) | ast.Attribute(owner, key):
            return [*_read_path(owner), key]
    raise LookupError


def read_guard(text: str, find_input: Callable[[list[Any]], Any]) -> Any:
    """The condition that a guard such as `L['x'].size()[0] % 2 == 0` stands for.

    `find_input` gives the example at a path of keys, or raises LookupError.
    """

    def apply(name: str, operands: list[ast.expr]) -> Any:
        return _OPERATIONS[name](*map(read, operands))

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(bool(truth)):
                return sympy.true if truth else sympy.false
            case ast.Constant(int(number) | float(number)):
                return sympy.Number(number)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return apply(type(op).__name__, [left, right])
            case ast.UnaryOp(unary, operand):
                return apply(type(unary).__name__, [operand])
            case ast.BoolOp(junction, operands):
                return apply(type(junction).__name__, operands)
            case ast.Call(function, operands, []):
                return apply(ast.unparse(function), operands)
            case ast.Subscript(ast.Call(ast.Attribute(owner, "size"), []), ast.Constant(int(axis))):
                return get_expression(find_input(_read_path(owner)).shape[axis])
        if not isinstance(example := find_input(_read_path(node)), int | torch.SymInt):
            raise LookupError
        return get_expression(example)

    tree = ast.parse(text, mode="eval").body
    # A program takes its inputs in any layout.
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(_, "stride" | "storage_offset")):
                return sympy.true
    try:
        return read(tree)
    except LookupError:
        raise Error(
            f"the model was traced assuming {text!r:.200}, which cannot be checked", "unsupported"
        ) from None

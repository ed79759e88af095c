"""Symbolic sizes, which PyTorch holds as SymPy expressions."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from .._native import Error
from . import numbers
from .writer import BOOL, INT, Value, Writer, join_names, quote

# By the names of the classes of SymPy and of torch.utils._sympy.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": operator.pow,
    "Min": torch.sym_min,
    "Max": torch.sym_max,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": operator.not_,
    "ToFloat": torch.sym_float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
}
_MAX_INT = 2**63 - 1


def get_expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def _spell_affine(expression: Any, symbols: list[Any]) -> str | None:
    if expression.is_Integer:
        return str(expression)
    if expression.is_Symbol:
        return f"s{symbols.index(expression)}"
    infixes = {"Add": " + ", "Mul": " * ", "FloorDiv": " floordiv "}
    operands = expression.args
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        infixes, operands = {"Pow": " * "}, [expression.base] * int(expression.exp)
    infix = infixes.get(type(expression).__name__)
    parts = [_spell_affine(operand, symbols) for operand in operands] if infix else [None]
    return f"({infix.join(map(str, parts))})" if infix and all(parts) else None


class Sizes:
    """Declares the symbols in the sizes of arguments, and computes expressions of them."""

    def __init__(self, writer: Writer, ranges: Mapping[Any, tuple[Any, Any]]) -> None:
        self._writer, self._ranges = writer, ranges
        self._declared: dict[Any, Value] = {}
        self._sources: dict[Any, Callable[[], Value]] = {}

    def _declare(self, symbol: Any) -> Value:
        if symbol not in self._declared:
            least, most = self._ranges.get(symbol, (0, _MAX_INT))
            bounds = f"min_val = {int(max(least, 0))}, max_val = {int(min(most, _MAX_INT))}"
            text = f"torch.symbolic_int {quote(symbol.name)} {{{bounds}}} : {INT}"
            self._declared[symbol] = self._writer.add(text, [INT])[0]
        return self._declared[symbol]

    def bind_tensor(self, argument: Value, sizes: Sequence[Any]) -> None:
        expressions = [get_expression(size) for size in sizes]
        for axis, expression in enumerate(expressions):
            self._learn(expression, functools.partial(self._measure, argument, axis))
        symbols = sorted({s for each in expressions for s in each.free_symbols}, key=str)
        spelled = [_spell_affine(expression, symbols) for expression in expressions]
        # A size that is not declared is checked by the ops that use it.
        if symbols and all(spelled):
            operands = join_names([self._declare(symbol) for symbol in symbols])
            names = ", ".join(f"s{number}" for number in range(len(symbols)))
            self._writer.add_line(
                f"torch.bind_symbolic_shape {argument.name}, [{operands}], "
                f"affine_map<()[{names}] -> ({', '.join(map(str, spelled))})> : {argument.type}"
            )

    def bind_int(self, argument: Value, number: torch.SymInt) -> None:
        self._learn(get_expression(number), lambda: argument)

    def _measure(self, tensor: Value, axis: int) -> Value:
        return self._writer.compute(
            "aten.size.int", [tensor, self._writer.make_constant(axis)], INT
        )

    def _learn(self, expression: Any, get_value: Callable[[], Value]) -> None:
        offset, rest = expression.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if not (symbol.is_Symbol and factor.is_Integer and offset.is_Integer):
            return

        def solve() -> Value:
            value = get_value()
            for name, number, neutral in (
                ("aten.sub.int", offset, 0),
                ("aten.floordiv.int", factor, 1),
            ):
                if number != neutral:
                    constant = self._writer.make_constant(int(number))
                    value = self._writer.compute(name, [value, constant], INT)
            return value

        self._sources.setdefault(symbol, solve)

    def can_compute(self, expression: Any) -> bool:
        if expression.is_Symbol:
            return expression in self._sources
        if expression.is_Pow:
            is_known = bool(expression.exp.is_Integer and expression.exp > 0)
        else:
            is_known = expression.is_Integer or expression.is_Float
        return bool(is_known or type(expression).__name__ in _FUNCTIONS) and all(
            self.can_compute(operand) for operand in expression.args
        )

    def compute(self, expression: Any) -> Value:
        """Requires `can_compute`."""
        if expression.is_Symbol:
            return self._sources[expression]()
        if expression.is_Number:
            return self._writer.make_constant((int if expression.is_Integer else float)(expression))
        if expression.is_Pow:
            name, operands = "Mul", [self.compute(expression.base)] * int(expression.exp)
        else:
            name, operands = type(expression).__name__, list(map(self.compute, expression.args))

        def apply(*values: Value) -> Value:
            result = numbers.apply(self._writer, _FUNCTIONS[name], values)
            assert result
            return result

        return apply(*operands) if len(operands) == 1 else functools.reduce(apply, operands)

    def require(self, condition: Any) -> None:
        """Makes each call check an assumption that PyTorch made while tracing."""
        if condition is sympy.true:
            return
        if not self.can_compute(condition):
            raise Error(f"the model was traced assuming {condition}, which cannot be checked")
        value = self.compute(condition)
        assert value.type == BOOL
        message = quote(f"the model was traced assuming {condition}, which these inputs break")
        self._writer.add_line(f"torch.runtime.assert {value.name}, {message}")

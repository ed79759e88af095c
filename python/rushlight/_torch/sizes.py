"""Symbolic sizes, which PyTorch holds as SymPy expressions."""

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import sympy
import torch

from .._errors import Error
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
    "RoundToInt": round,
    "PowByNatural": operator.pow,
}
_MAX_INT = 2**63 - 1


def get_expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def get_shape_env(number: torch.SymInt) -> Any:
    """What PyTorch knows about the symbols."""
    return number.node.shape_env


def can_evaluate(expression: Any, known: Collection[Any]) -> bool:
    if expression.is_Integer or expression.is_Float or expression in known:
        return True
    is_power = expression.is_Pow and expression.exp.is_Integer and expression.exp > 0
    return bool(is_power or type(expression).__name__ in _FUNCTIONS) and all(
        can_evaluate(operand, known) for operand in expression.args
    )


def evaluate(
    expression: Any,
    known: Mapping[Any, Callable[[], Any]],
    make_constant: Callable[[int | float], Any],
    apply: Callable[[Callable[..., Any], Sequence[Any]], Any],
) -> Any:
    """Builds the expression from Python's functions on numbers. Requires `can_evaluate`."""
    if expression.is_Number:
        return make_constant((int if expression.is_Integer else float)(expression))
    if expression in known:
        return known[expression]()
    name, parts = type(expression).__name__, expression.args
    if expression.is_Pow and name not in _FUNCTIONS:
        name, parts = "Mul", [expression.base] * int(expression.exp)
    function = _FUNCTIONS[name]
    operands = [evaluate(part, known, make_constant, apply) for part in parts]
    if len(operands) == 1:
        return apply(function, operands)
    return functools.reduce(lambda *pair: apply(function, pair), operands)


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

    def __init__(
        self, ranges: Mapping[Any, tuple[Any, Any]], names: Mapping[Any, str] | None = None
    ) -> None:
        """`names` has the symbols that the user has named."""
        self.writer, self._ranges, self._names = Writer(), ranges, names or {}
        self._declared: dict[Any, Value] = {}
        self._sources: dict[Any, Callable[[], Value]] = {}
        self._ints: list[tuple[Value, Any]] = []

    def _declare(self, symbol: Any) -> Value:
        if symbol not in self._declared:
            least, most = self._ranges.get(symbol, (0, _MAX_INT))
            bounds = f"min_val = {int(max(least, 0))}, max_val = {int(min(most, _MAX_INT))}"
            name = quote(self._names.get(symbol, symbol.name))
            text = f"torch.symbolic_int {name} {{{bounds}}} : {INT}"
            self._declared[symbol] = self.writer.add(text, [INT])[0]
        return self._declared[symbol]

    def bind_tensor(self, argument: Value, sizes: Sequence[Any]) -> None:
        """A size of -1 has a symbol of its own."""
        expressions = [
            sympy.Symbol(f"s{argument.name[1:]}{axis}")
            if str(size) == "-1"
            else get_expression(size)
            for axis, size in enumerate(sizes)
        ]
        for axis, expression in enumerate(expressions):
            self._learn(expression, functools.partial(self.measure, argument, axis))
        symbols = sorted({s for each in expressions for s in each.free_symbols}, key=str)
        spelled = [_spell_affine(expression, symbols) for expression in expressions]
        # A size that is not declared is checked by the ops that use it.
        if symbols and all(spelled):
            operands = join_names([self._declare(symbol) for symbol in symbols])
            names = ", ".join(f"s{number}" for number in range(len(symbols)))
            self.writer.add_line(
                f"torch.bind_symbolic_shape {argument.name}, [{operands}], "
                f"affine_map<()[{names}] -> ({', '.join(map(str, spelled))})> : {argument.type}"
            )

    def bind_int(self, argument: Value, number: torch.SymInt | int) -> None:
        self._ints.append((argument, get_expression(number)))
        self._learn(get_expression(number), lambda: argument)

    def require_ints_as_traced(self) -> None:
        """Tracing may have found an int to be a constant, or to follow from other arguments."""
        for argument, expression in self._ints:
            if self.can_compute(expression) and (value := self.compute(expression)) != argument:
                assumption = f"that {argument.name[1:]} is {expression}"
                self._assert(
                    self.writer.compute("aten.eq.int", [argument, value], BOOL), assumption
                )

    def measure(self, tensor: Value, axis: int) -> Value:
        return self.writer.compute("aten.size.int", [tensor, self.writer.make_constant(axis)], INT)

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
                    constant = self.writer.make_constant(int(number))
                    value = self.writer.compute(name, [value, constant], INT)
            return value

        self._sources.setdefault(symbol, solve)

    def can_compute(self, expression: Any) -> bool:
        return can_evaluate(expression, self._sources)

    def compute(self, expression: Any) -> Value:
        """Requires `can_compute`."""

        def apply(function: Callable[..., Any], operands: Sequence[Value]) -> Value:
            result = numbers.apply(self.writer, function, operands)
            assert result
            return result

        value: Value = evaluate(expression, self._sources, self.writer.make_constant, apply)
        return value

    def require(self, condition: Any) -> None:
        """Makes each call check an assumption that PyTorch made while tracing."""
        if condition is sympy.true:
            return
        if not self.can_compute(condition):
            raise Error(
                f"the model was traced assuming {condition}, which cannot be checked", "unsupported"
            )
        self._assert(self.compute(condition), str(condition))

    def _assert(self, value: Value, assumption: str) -> None:
        assert value.type == BOOL
        message = quote(f"the model was traced assuming {assumption}, which these inputs break")
        self.writer.add_line(f"torch.runtime.assert {value.name}, {message}")

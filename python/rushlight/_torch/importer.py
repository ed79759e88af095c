"""Translates an FX graph of functional ATen ops to the Torch dialect, without knowing any op."""

import bisect
import functools
import itertools
import math
import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from .. import _compiler
from .._errors import Error
from . import higher_order, layout, numbers, promotion
from .sizes import Sizes, get_expression
from .windows import Window
from .writer import (
    INT,
    Value,
    as_mutable,
    quote,
    quote_if_needed,
    spell_builtin_type,
    spell_bytes,
    spell_tensor_type,
    spell_type,
)

aten = torch.ops.aten
_MAX_INLINE_ELEMENTS = 16
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
# These views only set a flag on the tensor. Nothing writes through them in a functional graph.
_LAZY_VIEWS = {
    "aten._conj": "aten.conj_physical",
    "aten._conj_copy": "aten.conj_physical",
    "aten._neg_view": "aten.neg",
    "aten._neg_view_copy": "aten.neg",
}


class Refusal(Error):
    """A node cannot be put into text."""

    def __init__(self, message: str, node: Node, reason: str) -> None:
        super().__init__(message, "unsupported")
        self.node, self.reason = node, reason

    def __reduce__(self) -> tuple[type[Error], tuple[str, str]]:
        return Error, (str(self), self.kind)


def get_op_name(op: OpOverload) -> str:
    name = str(op).removesuffix(".default")
    return _LAZY_VIEWS.get(name, name)


@functools.lru_cache(4096)
def _find_user_line(stack_trace: str) -> tuple[str, str] | None:
    frames: list[tuple[str, str]] = re.findall(
        r'^\s*File "(.+)", line (\d+)', stack_trace, re.MULTILINE
    )
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARY_FOLDERS)]
    return (own or frames)[-1] if frames else None


def _spell_element_type(list_type: Any) -> str:
    return re.sub(
        r"Optional\[(.*)\]",
        r"optional<\1>",
        str(list_type.getElementType()).replace("Tensor", "vtensor").replace("SymInt", "int"),
    )


class Importer:
    """Bind each input, then call `run` or `add_nodes`, and `finish`."""

    def __init__(
        self, sizes: Sizes, default_dtype: torch.dtype, taken_keys: Collection[str] = ()
    ) -> None:
        """The keys of constants avoid the `taken_keys`."""
        self.writer, self.sizes, self._default_dtype = sizes.writer, sizes, default_dtype
        keys = (f"constant.{number}" for number in itertools.count())
        self._free_keys = (key for key in keys if key not in taken_keys)
        # The tensors that the text refers to by key, and the keys that the importer made up.
        self.weights: dict[str, torch.Tensor] = {}
        self.constant_keys: list[str] = []
        # A Value, or a list of them for an op that has several results.
        self._values: dict[Node, Any] = {}
        self._destinations: dict[Node, tuple[Value, list[int]]] = {}
        self._slots: list[tuple[str, str, str]] = []
        # Tensors that have other strides in PyTorch than in the text.
        self._restrided: set[Node] = set()
        # The line of the function's body at which each node starts, and None for what follows them.
        self._line_owners: list[tuple[int, Node | None]] = []
        self._first_line = 0

    def _permute(self, tensor: Value, axes: Sequence[int], type_: str) -> Value:
        if not axes:
            return tensor
        spelled = self.writer.make_list([self.writer.make_constant(axis) for axis in axes], "int")
        return self.writer.compute("aten.permute", [tensor, spelled], type_)

    def _read(self, node: Node, tensor: Value, order: list[int]) -> Value:
        self._destinations[node] = tensor, order
        type_ = spell_type(node.meta["val"], order)
        return self.writer.add(f"torch.copy.to_vtensor {tensor.name} : {type_}", [type_])[0]

    def bind_argument(
        self, node: Node, name: str, *, is_written: bool = False, order: Sequence[int] = ()
    ) -> None:
        """The function takes a tensor with its axes rearranged into `order`."""
        example, order = node.meta["val"], list(order)
        type_ = spell_type(example, order)
        value = self.writer.add_argument(name, as_mutable(type_) if is_written else type_)
        if isinstance(example, torch.Tensor):
            value = self._read(node, value, order) if is_written else value
            self.sizes.bind_tensor(value, [example.shape[a] for a in order or range(example.ndim)])
            self._bind_permuted(node, value, order)
            return
        if isinstance(example, torch.SymInt):
            self.sizes.bind_int(value, example)
        self._values[node] = value

    def _bind_permuted(self, node: Node, tensor: Value, order: list[int]) -> None:
        inverse = sorted(range(len(order)), key=order.__getitem__)
        self._values[node] = self._permute(tensor, inverse, spell_type(node.meta["val"]))
        if not layout.is_laid_out_as(node.meta["val"], order):
            self._restrided.add(node)

    def bind_window(self, node: Node, name: str, window: Window, *, is_written: bool) -> None:
        """The function takes the two arguments that `Window.open` gives."""
        example, writer, starts = node.meta["val"], self.writer, len(window.padded)
        lengths = [1 if axis is None else example.shape[axis] for axis in window.axes]
        sizes = [window.padded.get(position, length) for position, length in enumerate(lengths)]

        def spell(sizes: Sequence[Any]) -> str:
            type_ = spell_tensor_type(sizes, example.dtype)
            return as_mutable(type_) if is_written else type_

        value = writer.add_argument(name, spell(sizes))
        carried = [0, *[-1] * starts, *example.shape]
        carrier = writer.add_argument(f"{name}_window", spell_tensor_type(carried, torch.bool))
        self.sizes.bind_tensor(carrier, carried)
        for position, length in enumerate(lengths):
            if position not in window.padded and not isinstance(length, torch.SymInt):
                continue
            start = writer.make_constant(0)
            if position in window.padded:
                start = self.sizes.measure(carrier, 1 + list(window.padded).index(position))
            axis, sizes[position] = window.axes[position], length
            count = (
                writer.make_constant(1)
                if axis is None
                else self.sizes.measure(carrier, 1 + starts + axis)
            )
            operands = [value, writer.make_constant(position), start, count]
            value = writer.compute("aten.narrow", operands, spell(sizes))
        if window.axes[-1] is None:
            value = writer.compute(
                "aten.squeeze.dim", [value, writer.make_constant(-1)], spell(sizes[:-1])
            )
        order = window.get_order()
        self._bind_permuted(node, self._read(node, value, order) if is_written else value, order)

    def bind_number(self, node: Node) -> bool:
        """Binds a constant, or a number that follows from earlier arguments. False if neither."""
        example = node.meta["val"]
        if isinstance(example, int | float | str | None):
            self._values[node] = self.writer.make_constant(example)
        elif isinstance(example, torch.SymInt) and self.sizes.can_compute(get_expression(example)):
            self._values[node] = self.sizes.compute(get_expression(example))
        return node in self._values

    def _spell_literal(self, key: str | None, tensor: torch.Tensor) -> str:
        is_small = 0 < tensor.numel() <= _MAX_INLINE_ELEMENTS and tensor.dtype != torch.bool
        if key is None and is_small:
            data = f'dense<"0x{spell_bytes(tensor)}">'
        else:
            if key is None:
                key = next(self._free_keys)
                self.constant_keys.append(key)
            self.weights[key] = tensor
            data = f"dense_resource<{quote_if_needed(key)}>"
        return f"literal({data} : {spell_builtin_type(tensor)})"

    def bind_weight(
        self, node: Node, key: str | None, tensor: torch.Tensor, *, is_written: bool = False
    ) -> None:
        """A tensor with no key is a constant of the program."""
        type_, literal = spell_type(tensor), self._spell_literal(key, tensor)
        if is_written:
            slot, type_ = f"@state{len(self._slots)}", as_mutable(type_)
            self._slots.append((slot, f"torch.tensor.{literal} : {type_}", type_))
            (state,) = self.writer.add(f"torch.global_slot.get {slot} : {type_}", [type_])
            self._values[node] = self._read(node, state, [])
        else:
            (self._values[node],) = self.writer.add(f"torch.vtensor.{literal} : {type_}", [type_])
        if not layout.is_laid_out_as(tensor, []):
            self._restrided.add(node)

    def write(self, placeholder: Node, contents: Node) -> Value:
        """Updates what was bound as written. Other nodes still see the old value."""
        old, (target, order) = self._values[placeholder], self._destinations[placeholder]
        operands = [old, self._values[contents], self.writer.make_constant(False)]
        new = self.writer.compute("aten.copy", operands, old.type)
        stored = self._permute(new, order, spell_type(placeholder.meta["val"], order))
        self.writer.add_line(
            f"torch.overwrite.tensor.contents {stored.name} overwrites {target.name} : "
            f"{stored.type}, {target.type}"
        )
        return new

    def run(self, module: GraphModule) -> list[Any]:
        """Adds the graph's ops, and gives its outputs as nodes or constants."""
        for node in module.graph.nodes:
            if node.op not in ("placeholder", "output"):
                self._add_located(node, module)
        outputs = module.graph.output_node().args[0]
        return list(torch.utils._pytree.tree_leaves(outputs, lambda x: x is None))

    def add_nodes(self, module: GraphModule, nodes: Iterable[Node]) -> None:
        """Adds some of the graph's ops, in a way that `find_node` can trace back."""
        for node in nodes:
            self._line_owners.append((self.writer.count_lines(), node))
            try:
                self._add_located(node, module)
            except Refusal as refusal:
                refusal.node = node  # And not one in a graph that it calls.
                raise
        self._line_owners.append((self.writer.count_lines(), None))

    def find_node(self, line: int) -> Node | None:
        """What a line of the finished text, counted from 1, was written for."""
        count = bisect.bisect(self._line_owners, line - self._first_line, key=lambda x: x[0])
        return self._line_owners[count - 1][1] if count else None

    def _add_located(self, node: Node, module: GraphModule) -> None:
        place = _find_user_line(node.meta.get("stack_trace") or "")
        self.writer.location = f" loc({quote(place[0])}:{place[1]}:1)" if place else ""
        try:
            self._add(node, module)
        except Refusal:
            raise
        except Error as error:
            prefix = f"{place[0]}:{place[1]}:1: " if place else ""
            raise Refusal(f"{prefix}error: {node.target}: {error}", node, str(error)) from None
        finally:
            self.writer.location = ""

    def _add(self, node: Node, module: GraphModule) -> None:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(module)
            if isinstance(held, torch.Tensor):
                self.bind_weight(node, None, held)
            else:
                self._values[node] = held
        elif node.op == "call_function":
            self._track_strides(node)
            self._values[node] = self._call(node)
        else:
            raise Error(f"a graph of ATen ops was expected, but this is a {node.op} node")

    def _track_strides(self, node: Node) -> None:
        if self._restrided.isdisjoint(node.all_input_nodes):
            return
        if layout.reads_strides(node) and node.args[0] in self._restrided:
            raise Error("it depends on the strides of an input or weight; make that contiguous")
        example = node.meta.get("val")
        is_plain = isinstance(example, torch.Tensor) and layout.is_laid_out_as(example, [])
        if layout.get_viewed(node) or not is_plain:
            self._restrided.add(node)

    def get_operand(self, value: Any, type_: Any = None) -> Value:
        """`type_` is the one in the op's schema."""
        if isinstance(type_, torch.OptionalType):
            type_ = type_.getElementType()
        if isinstance(value, Node):
            value = self._values[value]
        if isinstance(value, Value):
            return value
        if isinstance(value, list | tuple):
            is_list = isinstance(type_, torch.ListType)
            items = [
                self.get_operand(x, type_.getElementType() if is_list else None) for x in value
            ]
            return self.writer.make_list(items, _spell_element_type(type_) if is_list else "any")
        is_float = isinstance(type_, torch.FloatType) and isinstance(value, int)
        return self.writer.make_constant(float(value) if is_float else value)

    def _call(self, node: Node) -> Any:
        target: Any = node.target
        args: Any = node.args
        if target is operator.getitem:
            return self._values[args[0]][args[1]]
        if target is aten.copy_.default and args[0] in self._destinations:
            return self.write(args[0], args[1])
        if isinstance(target, OpOverload):
            return self.call_op(target, args, node.kwargs, node.meta.get("val"))
        if target in higher_order.RULES:
            return higher_order.RULES[target](self, node, *args)
        if isinstance(target, HigherOrderOperator):
            wrapped = higher_order.find_wrapped_op(node)
            name = get_op_name(wrapped) if wrapped else f"higher_order.{target.name()}"
            return self._call_unknown(node, name)

        operands = [
            self.get_operand(each) for each in (args[0] if target is torch.sym_sum else args)
        ]
        is_power = target is operator.pow and operands[0].type == INT and type(args[1]) is int
        if target is torch.sym_sum or (is_power and args[1] > 0):
            name = "aten.mul.int" if is_power else "aten.add.int"
            terms = operands[:1] * args[1] if is_power else operands
            return functools.reduce(lambda *pair: self.writer.compute(name, pair, INT), terms)
        if target is operator.pow and isinstance(node.meta.get("val"), torch.SymFloat):
            target = math.pow
        result = numbers.apply(self.writer, target, operands)
        return result or self._call_unknown(node, f"python.{target.__name__}")

    def _call_unknown(self, node: Node, name: str) -> Any:
        """The compiler will list it among the other ops that it lacks."""
        values = [self._values[each] for each in node.all_input_nodes]
        operands = [value for value in values if isinstance(value, Value)]
        example = node.meta.get("val")
        if isinstance(example, list | tuple):
            return self.writer.call(name, operands, [spell_type(each) for each in example])
        return self.writer.compute(name, operands, spell_type(example))

    def _make_complex(self, number: complex, example: Any) -> Value:
        """The dialect has no complex numbers, but ops take a tensor of rank 0 for one."""
        dtype = promotion.get_result_dtype(example)
        dtype = dtype if dtype and dtype.is_complex else torch.complex128
        tensor = torch.tensor(number, dtype=dtype, device="cpu")
        text = f"torch.vtensor.{self._spell_literal(None, tensor)} : {spell_type(tensor)}"
        return self.writer.add(text, [spell_type(tensor)])[0]

    def _convert(self, value: Any, dtype: torch.dtype) -> Any:
        example = value.meta["val"] if isinstance(value, Node) else value
        type_ = spell_tensor_type(getattr(example, "shape", ()), dtype)
        if isinstance(example, torch.Tensor):
            name, rest = "aten.to.dtype", [dtype, False, False, None]
        else:
            name, rest = "aten.scalar_tensor", [dtype, None, None, None]
        return self.writer.compute(name, list(map(self.get_operand, [value, *rest])), type_)

    def _bind_operands(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> list[Any]:
        parameters = op._schema.arguments
        values = {each.name: kwargs.get(each.name, each.default_value) for each in parameters}
        values.update(zip(list(values), args, strict=False))
        dtype = promotion.find_implied_dtype(op, values, example, self._default_dtype)
        if dtype and "dtype" in values:
            values["dtype"] = dtype
        elif dtype:
            tensors = [x.name for x in parameters if isinstance(x.type, torch.TensorType)]
            # The others are promoted to it.
            first = next((name for name in tensors if name != "condition"), None)
            if first and not isinstance(values[first], complex):
                values[first] = self._convert(values[first], dtype)
        return [
            self._make_complex(value, example) if isinstance(value, complex) else value
            for value in values.values()
        ]

    def call_op(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> Any:
        """`example` is like the result."""
        name, operands = get_op_name(op), []
        values = self._bind_operands(op, args, kwargs, example)
        for position, (parameter, value) in enumerate(
            zip(op._schema.arguments, values, strict=True)
        ):
            if isinstance(value, int) and (length := getattr(parameter, "N", None)):
                value = [value] * length
            operands.append(self.get_operand(value, parameter.type))
            # Python passes a number for a tensor, which the dialect has other overloads for.
            is_number = "tensor" not in operands[-1].type and value is not None
            if position == 1 and isinstance(parameter.type, torch.TensorType) and is_number:
                renamed = name.replace(".Tensor", ".Scalar")
                name = renamed if _compiler.is_op_defined(renamed) else name

        returns = op._schema.returns
        if len(returns) != 1:
            return self.writer.call(name, operands, [spell_type(x) for x in example or ()])
        if not isinstance(returns[0].type, torch.ListType):
            return self.writer.compute(name, operands, spell_type(example))
        type_ = f"!torch.list<{_spell_element_type(returns[0].type)}>"
        items = self.writer.compute(name, operands, type_)
        return self.writer.call("prim.ListUnpack", [items], [spell_type(x) for x in example or ()])

    def inline(self, graph: Node, arguments: Sequence[Value]) -> list[Value]:
        module = self._values[graph]
        placeholders = module.graph.find_nodes(op="placeholder")
        self._values.update(zip(placeholders, arguments, strict=True))
        location = self.writer.location
        results = [self.get_operand(output) for output in self.run(module)]
        self.writer.location = location
        return results

    def get_result(self, output: Any, order: Sequence[int] = ()) -> Value:
        value = self.get_operand(output)
        return (
            self._permute(value, order, spell_type(output.meta["val"], order)) if order else value
        )

    def finish(self, name: str, results: Sequence[Value], embedded: Collection[str] = ()) -> str:
        """The text, which holds the data of the weights with the `embedded` keys."""
        lines = ["module {"]
        lines += (f'  torch.global_slot "private" {slot} : {t}' for slot, _, t in self._slots)
        if self._slots:
            lines.append("  torch.global_slot.module_initializer {")
            lines += (f"    %{slot[1:]} = {literal}" for slot, literal, _ in self._slots)
            entries = " ".join(f"{slot}(%{slot[1:]} : {t})" for slot, _, t in self._slots)
            lines += [f"    torch.initialize.global_slots [{entries}]", "  }"]
        lines += self.writer.spell_function(name, results)
        # The body is followed by the function's last two lines.
        self._first_line = len(lines) - self.writer.count_lines() - 1
        lines.append("}")
        if embedded:
            lines += ["{-#", "  dialect_resources: {", "    builtin: {"]
            # The data starts with its alignment, in four bytes.
            lines.append(
                ",\n".join(
                    f'      {quote_if_needed(key)}: "0x10000000{spell_bytes(self.weights[key])}"'
                    for key in embedded
                )
            )
            lines += ["    }", "  }", "#-}"]
        return "\n".join([*lines, ""])

"""Translates an FX graph of functional ATen ops to the Torch dialect, without knowing any op."""

import functools
import operator
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from .. import _compiler
from .._native import Error
from . import layout, numbers
from .sizes import Sizes, get_expression
from .writer import (
    BOOL,
    INT,
    Value,
    Writer,
    as_mutable,
    join_names,
    join_types,
    quote,
    quote_if_needed,
    spell_builtin_type,
    spell_bytes,
    spell_operands,
    spell_type,
)

_MAX_INLINE_ELEMENTS = 16
_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


def get_op_name(op: OpOverload) -> str:
    return str(op).removesuffix(".default")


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
    """Bind each placeholder, then call `run` and `finish`."""

    def __init__(self, ranges: Mapping[Any, tuple[Any, Any]]) -> None:
        self.writer = Writer()
        self.sizes = Sizes(self.writer, ranges)
        # The tensors that the text refers to by key, and the keys that the importer made up.
        self.weights: dict[str, torch.Tensor] = {}
        self.constant_keys: list[str] = []
        # A Value, or a list of them for an op that has several results.
        self._values: dict[Node, Any] = {}
        self._destinations: dict[Node, tuple[Value, list[int]]] = {}
        self._slots: list[tuple[str, str, str]] = []
        # Tensors that have other strides in PyTorch than in the text.
        self._restrided: set[Node] = set()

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
            inverse = sorted(range(len(order)), key=order.__getitem__)
            value = self._permute(value, inverse, spell_type(example))
            if not layout.is_laid_out_as(example, order):
                self._restrided.add(node)
        elif isinstance(example, torch.SymInt):
            self.sizes.bind_int(value, example)
        self._values[node] = value

    def bind_number(self, node: Node) -> bool:
        """Binds a constant, or a number that follows from earlier arguments. False if neither."""
        example = node.meta["val"]
        if isinstance(example, int | float | str | None):
            self._values[node] = self.writer.make_constant(example)
        elif isinstance(example, torch.SymInt) and self.sizes.can_compute(get_expression(example)):
            self._values[node] = self.sizes.compute(get_expression(example))
        return node in self._values

    def bind_weight(
        self, node: Node, key: str | None, tensor: torch.Tensor, *, is_written: bool = False
    ) -> None:
        """A tensor with no key is a constant of the program."""
        type_ = spell_type(tensor)
        is_small = 0 < tensor.numel() <= _MAX_INLINE_ELEMENTS and tensor.dtype != torch.bool
        if key is None and is_small:
            data = f'dense<"0x{spell_bytes(tensor)}">'
        else:
            if key is None:
                key = f"constant.{len(self.constant_keys)}"
                self.constant_keys.append(key)
            self.weights[key] = tensor
            data = f"dense_resource<{quote_if_needed(key)}>"
        literal = f"literal({data} : {spell_builtin_type(tensor)})"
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
            if node.op == "output":
                return list(torch.utils._pytree.tree_leaves(node.args[0], lambda x: x is None))
            place = _find_user_line(node.meta.get("stack_trace") or "")
            self.writer.location = f" loc({quote(place[0])}:{place[1]}:1)" if place else ""
            try:
                self._add(node, module)
            except Error as error:
                if "error: " in str(error):
                    raise
                prefix = f"{place[0]}:{place[1]}:1: " if place else ""
                raise Error(f"{prefix}error: {node.target}: {error}") from None
            finally:
                self.writer.location = ""
        return []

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
        elif node.op != "placeholder":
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
        if target is torch.ops.aten.copy_.default and args[0] in self._destinations:
            return self.write(args[0], args[1])
        if isinstance(target, OpOverload):
            return self._call_op(node, target)
        if target is torch.ops.higher_order.cond:
            return self._branch(node, *args)
        if target is torch.ops.higher_order.while_loop:
            return self._loop(node, *args)
        if isinstance(target, HigherOrderOperator):
            return self._call_unknown(node, f"higher_order.{target.name()}")

        operands = [
            self.get_operand(each) for each in (args[0] if target is torch.sym_sum else args)
        ]
        is_power = target is operator.pow and operands[0].type == INT and type(args[1]) is int
        if target is torch.sym_sum or (is_power and args[1] > 0):
            name = "aten.mul.int" if is_power else "aten.add.int"
            terms = operands[:1] * args[1] if is_power else operands
            return functools.reduce(lambda *pair: self.writer.compute(name, pair, INT), terms)
        result = numbers.apply(self.writer, target, operands)
        return result or self._call_unknown(node, f"python.{target.__name__}")

    def _call_unknown(self, node: Node, name: str) -> Any:
        """The compiler will list it among the other ops that it lacks."""
        if name.startswith("higher_order.auto_functionalized"):
            name = get_op_name(node.args[0])  # type: ignore[arg-type]
        values = [self._values[each] for each in node.all_input_nodes]
        operands = [value for value in values if isinstance(value, Value)]
        example = node.meta.get("val")
        if isinstance(example, list | tuple):
            return self.writer.call(name, operands, [spell_type(each) for each in example])
        return self.writer.compute(name, operands, spell_type(example))

    def _call_op(self, node: Node, op: OpOverload) -> Any:
        name, operands = get_op_name(op), []
        for position, parameter in enumerate(op._schema.arguments):
            if position < len(node.args):
                value = node.args[position]
            else:
                value = node.kwargs.get(parameter.name, parameter.default_value)
            if isinstance(value, int) and (length := getattr(parameter, "N", None)):
                value = [value] * length
            operands.append(self.get_operand(value, parameter.type))
            # Python passes a number for a tensor, which the dialect has other overloads for.
            is_number = "tensor" not in operands[-1].type and value is not None
            if position == 1 and isinstance(parameter.type, torch.TensorType) and is_number:
                renamed = name.replace(".Tensor", ".Scalar")
                name = renamed if _compiler.is_op_defined(renamed) else name

        example, returns = node.meta.get("val"), op._schema.returns
        if len(returns) != 1:
            return self.writer.call(name, operands, [spell_type(x) for x in example or ()])
        if not isinstance(returns[0].type, torch.ListType):
            return self.writer.compute(name, operands, spell_type(example))
        type_ = f"!torch.list<{_spell_element_type(returns[0].type)}>"
        items = self.writer.compute(name, operands, type_)
        return self.writer.call("prim.ListUnpack", [items], [spell_type(x) for x in example or ()])

    def _inline(self, graph: Node, arguments: Sequence[Value]) -> list[Value]:
        module = self._values[graph]
        placeholders = module.graph.find_nodes(op="placeholder")
        self._values.update(zip(placeholders, arguments, strict=True))
        location = self.writer.location
        results = [self.get_operand(output) for output in self.run(module)]
        self.writer.location = location
        return results

    def _as_condition(self, value: Value) -> Value:
        name = "aten.Bool.Tensor" if "tensor" in value.type else "aten.Bool.int"
        return value if value.type == BOOL else self.writer.compute(name, [value], BOOL)

    def _cast(self, values: Sequence[Value], types: Sequence[str]) -> list[Value]:
        """A region may know sizes that the op around it does not."""
        return [
            value
            if value.type == type_
            else self.writer.add(
                f"torch.tensor_static_info_cast {value.name} : {value.type} to {type_}", [type_]
            )[0]
            for value, type_ in zip(values, types, strict=True)
        ]

    def _branch(
        self, node: Node, predicate: Any, if_true: Node, if_false: Node, inputs: Sequence[Any]
    ) -> list[Value]:
        arguments = [self.get_operand(each) for each in inputs]
        condition = self._as_condition(self.get_operand(predicate))
        types = [spell_type(example) for example in node.meta["val"]]
        header = f"torch.prim.If {condition.name} -> ({', '.join(types)}) {{"
        results = self.writer.add(header, types, is_whole=False)
        for graph in (if_true, if_false):
            with self.writer.indented():
                yielded = self._cast(self._inline(graph, arguments), types)
                self.writer.add_line(f"torch.prim.If.yield{spell_operands(yielded)}")
            self.writer.add_line(
                "} else {" if graph is if_true else "}", is_whole=graph is if_false
            )
        return results

    def _loop(
        self, node: Node, test: Node, body: Node, carried: Sequence[Any], others: Sequence[Any]
    ) -> list[Value]:
        types = [spell_type(example) for example in node.meta["val"]]
        initial = self._cast([self.get_operand(each) for each in carried], types)
        fixed = [self.get_operand(each) for each in others]

        def decide(values: list[Value]) -> Value:
            return self._as_condition(self._inline(test, values + fixed)[0])

        operands = [self.writer.make_constant(2**63 - 1), decide(initial)]
        header = f"torch.prim.Loop {join_names(operands)}, init({join_names(initial)}) {{"
        results = self.writer.add(header, types, is_whole=False)
        arguments = self.writer.make_values([INT, *types])
        label = ", ".join(f"{value.name}: {value.type}" for value in arguments)
        self.writer.add_line(f"^body({label}):", is_whole=False)
        with self.writer.indented():
            following = self._cast(self._inline(body, arguments[1:] + fixed), types)
            condition, passed = decide(following), spell_operands(following).lstrip()
            self.writer.add_line(f"torch.prim.Loop.condition {condition.name}, iter({passed})")
        self.writer.add_line(f"}} : ({join_types(operands + initial)}) -> ({', '.join(types)})")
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
        lines += [*self.writer.spell_function(name, results), "}"]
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

"""Translates an FX graph of functional ATen ops to the Torch dialect, without knowing any op."""

import bisect
import functools
import math
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from .._errors import Error
from . import higher_order, numbers
from .inputs import Inputs
from .module_text import ModuleText
from .op_calls import OpCalls, get_op_name
from .places import find_place, spell_location
from .sizes import Sizes
from .writer import INT, Value, spell_type

aten = torch.ops.aten


class Refusal(Error):
    """A node cannot be put into text."""

    def __init__(self, message: str, node: Node, reason: str) -> None:
        super().__init__(message, "unsupported")
        self.node, self.reason = node, reason

    def __reduce__(self) -> tuple[type[Error], tuple[str, str]]:
        return Error, (str(self), self.kind)


class Importer:
    """Bind the `inputs`, walk the graph with `run` or `add_nodes`, and finish the `text`."""

    def __init__(
        self, sizes: Sizes, default_dtype: torch.dtype, taken_keys: Collection[str] = ()
    ) -> None:
        """The keys of constants avoid the `taken_keys`."""
        self.writer, self.sizes = sizes.writer, sizes
        # A Value, or a list of them for an op that has several results.
        self._values: dict[Node, Any] = {}
        self.text = ModuleText(self.writer, taken_keys)
        self.inputs = Inputs(sizes, self.text, self._values)
        self.ops = OpCalls(self.writer, self.text, self._values, default_dtype)
        # The line of the function's body at which each node starts, and None for what follows them.
        self._line_owners: list[tuple[int, Node | None]] = []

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
        count = bisect.bisect(
            self._line_owners, line - self.text.first_body_line, key=lambda x: x[0]
        )
        return self._line_owners[count - 1][1] if count else None

    def _add_located(self, node: Node, module: GraphModule) -> None:
        self.writer.location = spell_location(node)
        try:
            self._add(node, module)
        except Refusal:
            raise
        except Error as error:
            place = find_place(node)
            prefix = f"{place[0]}:{place[1]}:1: " if place else ""
            raise Refusal(f"{prefix}error: {node.target}: {error}", node, str(error)) from None
        finally:
            self.writer.location = ""

    def _add(self, node: Node, module: GraphModule) -> None:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(module)
            if isinstance(held, torch.Tensor):
                self.inputs.bind_weight(node, None, held)
            else:
                self._values[node] = held
        elif node.op == "call_function":
            self.inputs.track_strides(node)
            self._values[node] = self._call(node)
        else:
            raise Error(f"a graph of ATen ops was expected, but this is a {node.op} node")

    def _call(self, node: Node) -> Any:
        target: Any = node.target
        args: Any = node.args
        if target is operator.getitem:
            return self._values[args[0]][args[1]]
        if target is aten.copy_.default and self.inputs.is_written(args[0]):
            return self.inputs.write(args[0], args[1])
        if isinstance(target, OpOverload):
            return self.ops.call_op(target, args, node.kwargs, node.meta.get("val"))
        if target in higher_order.RULES:
            return higher_order.RULES[target](self, node, *args)
        if isinstance(target, HigherOrderOperator):
            wrapped = higher_order.find_wrapped_op(node)
            name = get_op_name(wrapped) if wrapped else f"higher_order.{target.name()}"
            return self._call_unknown(node, name)

        operands = [
            self.ops.get_operand(each) for each in (args[0] if target is torch.sym_sum else args)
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

    def get_graph(self, node: Node) -> GraphModule:
        module: GraphModule = self._values[node]
        return module

    def inline(self, graph: Node | GraphModule, arguments: Sequence[Value]) -> list[Value]:
        module = self.get_graph(graph) if isinstance(graph, Node) else graph
        placeholders = module.graph.find_nodes(op="placeholder")
        self._values.update(zip(placeholders, arguments, strict=True))
        location = self.writer.location
        results = [self.ops.get_operand(output) for output in self.run(module)]
        self.writer.location = location
        return results

    def get_result(self, output: Any, order: Sequence[int] = ()) -> Value:
        value = self.ops.get_operand(output)
        if not order:
            return value
        return self.writer.permute(value, order, spell_type(output.meta["val"], order))

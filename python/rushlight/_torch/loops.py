"""Imports the ops that repeat a graph, each as a `prim.Loop`."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._errors import Error
from .sizes import get_expression
from .writer import (
    BOOL,
    INT,
    Value,
    Writer,
    join_names,
    join_types,
    spell_operands,
    spell_tensor_type,
    spell_type,
)

if TYPE_CHECKING:
    from .importer import Importer

aten = torch.ops.aten
_NO_LIMIT = 2**63 - 1
# These are elementwise too, but lack the tag.
_COPIES = aten._to_copy.default, aten.alias.default, aten.detach.default

# Takes the number of the trip and the carried values. Gives whether to go on, and the next values.
Trip = Callable[[Value, list[Value]], tuple[Value, list[Value]]]


def as_condition(writer: Writer, value: Value) -> Value:
    name = "aten.Bool.Tensor" if "tensor" in value.type else "aten.Bool.int"
    return value if value.type == BOOL else writer.compute(name, [value], BOOL)


def cast(writer: Writer, values: Sequence[Value], types: Sequence[str]) -> list[Value]:
    """A region may know sizes that the op around it does not."""
    return [
        value
        if value.type == type_
        else writer.add(
            f"torch.tensor_static_info_cast {value.name} : {value.type} to {type_}", [type_]
        )[0]
        for value, type_ in zip(values, types, strict=True)
    ]


def _add_loop(
    writer: Writer, limit: Value, starts: Value, initial: list[Value], trip: Trip, *, rolled: bool
) -> list[Value]:
    """The tracer unrolls no trip of a `rolled` loop."""
    types = [value.type for value in initial]
    header = f"torch.prim.Loop {join_names([limit, starts])}, init({join_names(initial)}) {{"
    results = writer.add(header, types, is_whole=False)
    arguments = writer.make_values([INT, *types])
    label = ", ".join(f"{value.name}: {value.type}" for value in arguments)
    writer.add_line(f"^body({label}):", is_whole=False)
    with writer.indented():
        goes_on, following = trip(arguments[0], arguments[1:])
        passed = spell_operands(cast(writer, following, types)).lstrip()
        writer.add_line(f"torch.prim.Loop.condition {goes_on.name}, iter({passed})")
    signature = f"({join_types([limit, starts, *initial])}) -> ({', '.join(types)})"
    writer.add_line(f"}}{' {rushlight.rolled}' * rolled} : {signature}")
    return results


def _get_all(importer: "Importer", operands: Sequence[Any]) -> list[Value]:
    return [importer.ops.get_operand(each) for each in operands]


def import_while(
    importer: "Importer",
    node: Node,
    test: Node,
    body: Node,
    carried: Sequence[Any],
    others: Sequence[Any],
) -> list[Value]:
    writer, fixed = importer.writer, _get_all(importer, others)
    types = [spell_type(example) for example in node.meta["val"]]
    initial = cast(writer, _get_all(importer, carried), types)

    def decide(values: list[Value]) -> Value:
        return as_condition(writer, importer.inline(test, values + fixed)[0])

    def trip(_: Value, values: list[Value]) -> tuple[Value, list[Value]]:
        following = cast(writer, importer.inline(body, values + fixed), types)
        return decide(following), following

    limit = writer.make_constant(_NO_LIMIT)
    return _add_loop(writer, limit, decide(initial), initial, trip, rolled=False)


def _find_size(importer: "Importer", node: Node, size: Any) -> Value:
    """The value of a size of one of the node's results."""
    wanted = get_expression(size)
    if importer.sizes.can_compute(wanted):
        return importer.sizes.compute(wanted)
    for operand in node.all_input_nodes:
        example = operand.meta.get("val")
        if isinstance(example, torch.SymInt) and get_expression(example) == wanted:
            return importer.ops.get_operand(operand)
        for axis, own in enumerate(getattr(example, "shape", ())):
            if get_expression(own) == wanted:
                return importer.sizes.measure(importer.ops.get_operand(operand), axis)
    raise Error(f"the size {size} of a result does not follow from the operands", "unsupported")


def _get_row(importer: "Importer", tensor: Value, example: torch.Tensor, index: Value) -> Value:
    type_ = spell_tensor_type(example.shape[1:], example.dtype)
    return importer.writer.compute("aten.select.int", _get_all(importer, [tensor, 0, index]), type_)


def _put_rows(
    importer: "Importer", stacks: Sequence[Value], rows: Sequence[Value], index: Value
) -> list[Value]:
    return [
        importer.writer.compute(
            "aten.select_scatter", _get_all(importer, [stack, row, 0, index]), stack.type
        )
        for stack, row in zip(stacks, rows, strict=True)
    ]


def import_scan(
    importer: "Importer",
    node: Node,
    body: Node,
    carried: Sequence[Any],
    sequences: Sequence[Node],
    others: Sequence[Any],
) -> list[Value]:
    if any(node.kwargs.values()):
        raise Error("a function that writes to its inputs is not supported", "unsupported")
    writer, fixed, examples = importer.writer, _get_all(importer, others), node.meta["val"]
    count, yes = len(carried), writer.make_constant(True)
    initial = cast(writer, _get_all(importer, carried), list(map(spell_type, examples[:count])))
    # The function may give None in the place of a row.
    places = [place for place in range(count, len(examples)) if examples[place] is not None]
    for example in (examples[place] for place in places):
        sizes = [_find_size(importer, node, size) for size in example.shape]
        options = {"dtype": example.dtype}
        initial.append(importer.ops.call_op(aten.zeros.default, [sizes], options, example))
    wholes = [(importer.ops.get_operand(each), each.meta["val"]) for each in sequences]

    def trip(index: Value, values: list[Value]) -> tuple[Value, list[Value]]:
        rows = [_get_row(importer, *whole, index) for whole in wholes]
        given = importer.inline(body, values[:count] + rows + fixed)
        stacks = _put_rows(importer, values[count:], [given[place] for place in places], index)
        return yes, given[:count] + stacks

    length = importer.sizes.measure(wholes[0][0], 0)
    results = iter(_add_loop(writer, length, yes, initial, trip, rolled=True))
    return [writer.make_constant(None) if each is None else next(results) for each in examples]


def import_map(
    importer: "Importer", node: Node, body: Node, sequences: Sequence[Node], others: Sequence[Any]
) -> list[Value]:
    return import_scan(importer, node, body, (), sequences, others)


def _make_batched(combine: GraphModule, count: int) -> GraphModule | None:
    """A copy whose first `count` inputs have a further, leading axis, if it is elementwise."""
    batched, shapes = copy.deepcopy(combine), ShapeEnv()
    varying = set(batched.graph.find_nodes(op="placeholder")[:count])
    if len({node.meta["val"].ndim for node in varying}) > 1:
        return None
    for node in batched.graph.nodes:
        if node.op == "output":
            if not varying.issuperset(node.all_input_nodes):
                return None
        elif not varying.isdisjoint(node.all_input_nodes):
            tags = getattr(node.target, "tags", ())
            if torch.Tag.pointwise not in tags and node.target not in _COPIES:
                return None
            varying.add(node)
    with FakeTensorMode(shape_env=shapes):
        unknown = shapes.create_unbacked_symint()
        for node in varying:
            if not isinstance(example := node.meta["val"], torch.Tensor):
                return None
            sizes = [size if isinstance(size, int) else unknown for size in example.shape]
            node.meta["val"] = torch.empty([unknown, *sizes], dtype=example.dtype)
    return batched


def _scan_in_order(
    importer: "Importer", combine: Node, sequences: Sequence[Node], fixed: list[Value]
) -> list[Value]:
    writer, initial = importer.writer, _get_all(importer, sequences)
    one, yes = writer.make_constant(1), writer.make_constant(True)

    def trip(before: Value, values: list[Value]) -> tuple[Value, list[Value]]:
        index = writer.compute("aten.add.int", [before, one], INT)
        rows = [
            _get_row(importer, value, sequence.meta["val"], place)
            for place in (before, index)
            for value, sequence in zip(values, sequences, strict=True)
        ]
        return yes, _put_rows(importer, values, importer.inline(combine, rows + fixed), index)

    limit = writer.compute("aten.sub.int", [importer.sizes.measure(initial[0], 0), one], INT)
    return _add_loop(writer, limit, yes, initial, trip, rolled=True)


def _scan_as_tree(
    importer: "Importer", combine: GraphModule, sequences: Sequence[Node], fixed: list[Value]
) -> list[Value]:
    """Brent and Kung's scan, which does linear work in a logarithmic number of trips.

    A trip combines pairs of rows that are a distance apart. That first doubles, which leaves the
    totals of ever longer runs in their last rows, and then halves to fill in the rows between.
    """
    writer, values = importer.writer, _get_all(importer, sequences)
    length = importer.sizes.measure(values[0], 0)
    types = [
        spell_tensor_type([-1, *x.meta["val"].shape[1:]], x.meta["val"].dtype) for x in sequences
    ]

    def compute(name: str, *operands: Any, type_: str = INT) -> Value:
        return writer.compute(f"aten.{name}", _get_all(importer, operands), type_)

    def combine_pairs(wholes: list[Value], distance: Value, lead: int) -> list[Value]:
        """The first pair ends with the row that is `lead` distances in."""
        start = compute("sub.int", compute("mul.int", distance, lead), 1)
        step, span = compute("mul.int", distance, 2), (start, length)
        parts = [
            compute("slice.Tensor", whole, 0, *bounds, step, type_=type_)
            for bounds in ([compute("sub.int", bound, distance) for bound in span], span)
            for whole, type_ in zip(wholes, types, strict=True)
        ]
        return [
            compute("slice_scatter", whole, part, 0, *span, step, type_=whole.type)
            for whole, part in zip(wholes, importer.inline(combine, parts + fixed), strict=True)
        ]

    def has_pair(distance: Value) -> Value:
        return compute("le.int", compute("mul.int", distance, 2), length, type_=BOOL)

    def is_positive(distance: Value) -> Value:
        return compute("gt.int", distance, 0, type_=BOOL)

    def go_up(_: Value, carried: list[Value]) -> tuple[Value, list[Value]]:
        following = compute("mul.int", carried[0], 2)
        return has_pair(following), [following, *combine_pairs(carried[1:], carried[0], 2)]

    def go_down(_: Value, carried: list[Value]) -> tuple[Value, list[Value]]:
        following = compute("floordiv.int", carried[0], 2)
        return is_positive(following), [following, *combine_pairs(carried[1:], carried[0], 3)]

    limit, one = writer.make_constant(_NO_LIMIT), writer.make_constant(1)
    top, *values = _add_loop(writer, limit, has_pair(one), [one, *values], go_up, rolled=True)
    top = compute("floordiv.int", top, 2)
    return _add_loop(writer, limit, is_positive(top), [top, *values], go_down, rolled=True)[1:]


def import_associative_scan(
    importer: "Importer", _: Node, combine: Node, sequences: Sequence[Node], others: Sequence[Any]
) -> list[Value]:
    fixed = _get_all(importer, others)
    if batched := _make_batched(importer.get_graph(combine), 2 * len(sequences)):
        return _scan_as_tree(importer, batched, sequences, fixed)
    return _scan_in_order(importer, combine, sequences, fixed)

"""Imports the ops that take a graph, or another op, as an operand."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._higher_order_ops.associative_scan import associative_scan_op
from torch._higher_order_ops.invoke_subgraph import invoke_subgraph
from torch._higher_order_ops.map import map_impl
from torch._higher_order_ops.scan import scan_op
from torch._ops import HigherOrderOperator, OpOverload
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx import Graph, Node

from . import loops
from .writer import INT, Value, Writer, spell_operands, spell_type

if TYPE_CHECKING:
    from .importer import Importer

aten = torch.ops.aten
REPLAYS_RANDOM_NUMBERS = run_and_save_rng_state, run_with_rng_state


def find_wrapped_op(node: Node) -> OpOverload | None:
    """The op that a wrapper such as `auto_functionalized` or `with_effects` runs."""
    wrapped = (operand for operand in node.args if isinstance(operand, OpOverload))
    return next(wrapped, None) if isinstance(node.target, HigherOrderOperator) else None


def _branch(
    importer: "Importer",
    node: Node,
    predicate: Any,
    if_true: Node,
    if_false: Node,
    inputs: Sequence[Any],
) -> list[Value]:
    writer = importer.writer
    arguments = [importer.ops.get_operand(each) for each in inputs]
    condition = loops.as_condition(writer, importer.ops.get_operand(predicate))
    types = [spell_type(example) for example in node.meta["val"]]
    header = f"torch.prim.If {condition.name} -> ({', '.join(types)}) {{"
    results = writer.add(header, types, is_whole=False)
    for graph, ending in ((if_true, "} else {"), (if_false, "}")):
        with writer.indented():
            yielded = loops.cast(writer, importer.inline(graph, arguments), types)
            writer.add_line(f"torch.prim.If.yield{spell_operands(yielded)}")
        writer.add_line(ending, is_whole=ending == "}")
    return results


def _invoke(importer: "Importer", node: Node, graph: Node, _: Any, *inputs: Any) -> list[Value]:
    return importer.inline(graph, [importer.ops.get_operand(each) for each in inputs])


# Checkpointing saves PyTorch's generator as a tensor of bytes, to draw the same numbers again in
# the backward pass. Where both passes are ours, that tensor holds just a seed.
_SEED_BYTES = 8


def find_replays(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.target in REPLAYS_RANDOM_NUMBERS]


def annotate_replays(forward: Graph, backward: Graph, outputs: list[Any]) -> None:
    """PyTorch adds these ops without examples, and loses its descriptions of the `outputs`."""
    end = forward.output_node()
    results: Any = end.args[0]
    end.meta.setdefault("desc", [*outputs, *[None] * (len(results) - len(outputs))])
    with torch._guards.TracingContext.get().fake_mode or contextlib.nullcontext():
        for node in find_replays(forward):
            state, result = sorted(node.users, key=lambda user: str(user.args[1]))
            state.meta["val"] = torch.empty(_SEED_BYTES, dtype=torch.uint8, device="cpu")
            node.meta["val"] = state.meta["val"], result.meta["val"]
        for node in find_replays(backward):
            state = node.all_input_nodes[0]
            state.meta["val"] = torch.empty(_SEED_BYTES, dtype=torch.uint8, device="cpu")
            operands: Any = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
            (_, op, *args), kwargs = operands
            node.meta["val"] = op(*args, **kwargs)


def is_ordered_check(node: Node) -> bool:
    """Whether it wraps the check of a factorization, with a token that only fixes its place."""
    return find_wrapped_op(node) is aten._linalg_check_errors.default


def unwrap_checks(graph: Graph) -> None:
    """Makes plain calls of those, as AOTAutograd passes None for a token."""
    for node in filter(is_ordered_check, list(graph.nodes)):
        token, op, *operands = node.args
        for user in list(node.users):
            user.replace_all_uses_with(token)
            graph.erase_node(user)
        node.target, node.args, node.meta["val"] = op, tuple(operands), None


def _make_seed_example() -> torch.Tensor:
    return torch.empty(1, dtype=torch.int64, device="meta")


def _draw_seed(importer: "Importer") -> Any:
    options = {"dtype": torch.int64}
    return importer.ops.call_op(aten.randint.default, [2**62, [1]], options, _make_seed_example())


def _reseed(writer: Writer, seed: Value) -> None:
    writer.call("aten.manual_seed", [writer.compute("aten.Int.Tensor", [seed], INT)])


def _save_generator(importer: "Importer", node: Node, op: OpOverload, *args: Any) -> list[Any]:
    (state, example), seed = node.meta["val"], _draw_seed(importer)
    _reseed(importer.writer, seed)
    saved = importer.ops.call_op(aten.view.dtype, [seed, torch.uint8], {}, state)
    return [saved, importer.ops.call_op(op, args, node.kwargs, example)]


def _use_generator(
    importer: "Importer", node: Node, state: Node, op: OpOverload, *args: Any
) -> Any:
    following = _draw_seed(importer)
    seed = importer.ops.call_op(aten.view.dtype, [state, torch.int64], {}, _make_seed_example())
    _reseed(importer.writer, seed)
    result = importer.ops.call_op(op, args, node.kwargs, node.meta["val"])
    _reseed(importer.writer, following)
    return result


# Each takes the importer, the node and its operands.
RULES: dict[Any, Callable[..., Any]] = {
    torch.ops.higher_order.cond: _branch,
    torch.ops.higher_order.while_loop: loops.import_while,
    scan_op: loops.import_scan,
    associative_scan_op: loops.import_associative_scan,
    map_impl: loops.import_map,
    invoke_subgraph: _invoke,
    run_and_save_rng_state: _save_generator,
    run_with_rng_state: _use_generator,
}

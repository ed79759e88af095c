"""The backend of `torch.compile`."""

import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node

from .. import _native
from .._native import Error
from .._settings import CodeFlags, open_weights, require_known
from . import aliases, decompositions, layout
from .building import compile_text
from .importer import Importer
from .sizes import get_expression
from .writer import INT

_Call = Callable[[Sequence[Any]], Sequence[Any]]


def _find_order(node: Node) -> list[int]:
    example = node.meta["val"]
    return (isinstance(example, torch.Tensor) and layout.find_dense_order(example)) or []


def _get_ranges(placeholders: Sequence[Node]) -> dict[Any, tuple[Any, Any]]:
    """Dynamo's guards keep every call within these."""
    ranges = {}
    for node in placeholders:
        for size in getattr(node.meta.get("val"), "shape", ()):
            for symbol in get_expression(size).free_symbols:
                bounds = size.node.shape_env.var_to_range[symbol]
                ranges[symbol] = bounds.lower, bounds.upper
    return ranges


def _is_random(module: GraphModule) -> bool:
    def draws(node: Node) -> bool:
        # Attention has the tag for the sake of a dropout that its CPU kernel does not offer.
        is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return is_tagged and "attention" not in str(node.target)

    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    return any(draws(node) for graph in graphs for node in graph.nodes)


class _Translation:
    """A graph from AOTAutograd as text, with what it takes to call it."""

    def __init__(self, module: GraphModule, frozen: Collection[Node]) -> None:
        graph = module.graph
        placeholders = list(graph.find_nodes(op="placeholder"))
        writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        written = {node.args[0] for node in writes}
        importer = Importer(_get_ranges(placeholders))
        # Positions among the graph's inputs.
        self.passed: list[int] = []
        self.frozen: dict[str, int] = {}
        self.input_orders: list[list[int]] = []

        # Tensors come first, so that the ints that are their sizes need not be passed.
        used = [(position, node) for position, node in enumerate(placeholders) if node.users]
        for position, node in sorted(used, key=lambda x: not torch.is_tensor(x[1].meta["val"])):
            example = node.meta["val"]
            is_static = torch.is_tensor(example) and all(type(n) is int for n in example.shape)
            if node in frozen and node not in written and is_static:
                self.frozen[f"input.{position}"] = position
                importer.bind_weight(node, f"input.{position}", example)
            elif not importer.bind_number(node):
                self.passed.append(position)
                self.input_orders.append(_find_order(node))
                order = self.input_orders[-1]
                importer.bind_argument(node, node.name, is_written=node in written, order=order)
        self.is_random = _is_random(module)
        if self.is_random:
            importer.writer.call("aten.manual_seed", [importer.writer.add_argument("seed", INT)])

        computed, self.epilogue = aliases.split_outputs(graph, importer.run(module))
        self.result_orders = [_find_order(node) for node in computed]
        results = map(importer.get_result, computed, self.result_orders)
        self.text = importer.finish("main", list(results))
        self.names = [argument.name[1:] for argument in importer.writer.arguments]
        self.constants = {key: importer.weights[key] for key in importer.constant_keys}


def _prepare(graph: _Translation, flags: Mapping[str, Any]) -> _Call:
    file = compile_text(graph.text, flags)

    def load(frozen: Mapping[str, torch.Tensor]) -> _native.Caller:
        executable = file.load(open_weights({**graph.constants, **frozen})[0], flags.get("threads"))
        return _native.Caller(
            executable, 0, graph.names, True, graph.input_orders, graph.result_orders
        )

    # Dynamo uses one graph for all modules of a class, and each has its own weights.
    snapshots: dict[tuple[int, ...], _native.Caller] = {}

    def find_snapshot(inputs: Sequence[Any]) -> _native.Caller:
        identity = tuple(id(inputs[position]) for position in graph.frozen.values())
        if identity not in snapshots:
            frozen = {key: inputs[position] for key, position in graph.frozen.items()}
            snapshots[identity] = load(frozen)
            for tensor in frozen.values():
                weakref.finalize(tensor, snapshots.pop, identity, None)
        return snapshots[identity]

    live = None if graph.frozen else load({})
    passed, is_random, epilogue = graph.passed, graph.is_random, graph.epilogue

    def call(inputs: Sequence[Any]) -> Sequence[Any]:
        arguments = [inputs[position] for position in passed]
        if is_random:
            arguments.append(int(torch.randint(2**62, ())))
        results = (live or find_snapshot(inputs))(*arguments)
        return epilogue(inputs, results) if epilogue else results

    return call


def _box(call: _Call) -> _Call:
    """Tells AOTAutograd to pass the inputs as one list."""
    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _compile_lazily(
    module: GraphModule, flags: Mapping[str, Any], frozen: Collection[Node]
) -> _Call:
    """Generates code at the first call, so that a fault is not wrapped or suppressed by Dynamo."""
    lock = threading.Lock()
    prepared: _Call | None = None

    def call(inputs: Sequence[Any]) -> Sequence[Any]:
        nonlocal prepared
        if prepared is None:
            with lock, unset_fake_temporarily():
                prepared = prepared or _prepare(_Translation(module, frozen), flags)
        return prepared(inputs)

    return _box(call)


def _find_weights(module: GraphModule, examples: Sequence[Any]) -> set[int]:
    """Which inputs of Dynamo's graph are parameters and buffers."""
    placeholders = module.graph.find_nodes(op="placeholder")
    return {
        position
        for position, (node, example) in enumerate(zip(placeholders, examples, strict=True))
        if isinstance(example, torch.nn.Parameter) or "_buffers_" in node.name
    }


def _needs_no_wrapper(module: GraphModule, input_count: int) -> bool:
    """Whether AOTAutograd's wrapper, which costs more than a small kernel, has nothing to do."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = [node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")]
    outputs = list(module.graph.output_node().meta.get("desc", ()))
    return (
        inputs == [PlainAOTInput(number) for number in range(input_count)]
        and outputs == [PlainAOTOutput(number) for number in range(len(metadata.output_info))]
        and metadata.grad_enabled_mutation is None
        and not any(
            each.mutates_data or each.mutates_metadata or each.mutates_storage_metadata
            for each in metadata.input_info
        )
        and all(
            each.output_type == OutputType.non_alias and not each.dynamic_dims
            for each in metadata.output_info
        )
    )


def _refuse_backward(_: Sequence[Any]) -> NoReturn:
    raise Error("a model that is compiled with freeze=True has no backward pass")


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    flags = dict(options or {})
    require_known(flags, ["freeze", *CodeFlags.__annotations__])
    if mode not in (None, "default"):
        raise Error(f"mode={mode!r} belongs to Inductor; the rushlight backend takes only options")
    weights = _find_weights(module, examples) if flags.get("freeze") else set()

    def compile_forward(graph: GraphModule, _: Sequence[Any]) -> _Call:
        placeholders = graph.graph.find_nodes(op="placeholder")
        frozen = {n for n in placeholders if getattr(n.meta.get("desc"), "idx", None) in weights}
        return _compile_lazily(graph, flags, frozen)

    def compile_backward(graph: GraphModule, _: Sequence[Any]) -> _Call:
        # Autograd may run it while Dynamo is tracing, which must not follow it into our code.
        call = _box(_refuse_backward) if weights else _compile_lazily(graph, flags, ())
        return _box(torch.compiler.disable(call))

    shortcuts: list[_Call] = []

    def compile_inference(graph: GraphModule, inputs: Sequence[Any]) -> _Call:
        call = compile_forward(graph, inputs)
        if _needs_no_wrapper(graph, len(examples)):
            shortcuts.append(call)
        return call

    compilers: dict[str, Any] = {
        "fw_compiler": compile_forward,
        "bw_compiler": compile_backward,
        "inference_compiler": compile_inference,
    }
    wrapped = aot_module_simplified(
        module,
        examples,
        **compilers,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions.get_for_autograd(),
        keep_inference_input_mutations=True,
    )
    return (lambda *inputs: shortcuts[0](inputs)) if shortcuts else wrapped

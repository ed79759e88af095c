"""The backend of `torch.compile`."""

import functools
import threading
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.utils import flatten_graph_inputs
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    PlainAOTInput,
    PlainAOTOutput,
)
from torch._functorch._aot_autograd.runtime_wrappers import RuntimeWrapper
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .._errors import Error
from .._forks import renew_lock_in_children
from .._settings import CodeFlags, require_known
from . import (
    activations,
    cuda,
    decompositions,
    fallback,
    freezing,
    graph_cache,
    higher_order,
    substitutes,
)
from .outputs import Role, view_written_inputs
from .recipes import Call, Recipe
from .runner import Runner, Settings, load_again

OPTIONS = ["fallback", "freeze", "check_finite", *CodeFlags.__annotations__]
# They choose among Inductor's ways of tuning and launching kernels, and change no result.
_MODES = ["default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

# `torch.compile` imports this module before it traces.
substitutes.keep_lengths_symbolic()


def _box(call: Call) -> Call:
    """Tells AOTAutograd to pass the inputs as one list."""
    call._boxed_call = True  # type: ignore[attr-defined]
    return call


class _Deferred:
    """Generates code at the first call, so that a fault is not wrapped or suppressed by Dynamo."""

    def __init__(self, prepare: Callable[[], Call]) -> None:
        self._prepare = prepare
        self._prepared: Call | None = None
        self.lock = threading.RLock()
        renew_lock_in_children(self)

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._prepared is None:
            with self.lock, unset_fake_temporarily():
                self._prepared = self._prepared or self._prepare()
        return self._prepared(inputs)


def _defer(prepare: Callable[[], Call]) -> Call:
    call = _Deferred(prepare).__call__
    # AOTAutograd copies a function's attributes, as `functools.wraps` does.
    return _box(lambda inputs: call(inputs))


def _get_metadata() -> Any:
    return torch._guards.TracingContext.get().fw_metadata


def _find_roles(module: GraphModule) -> list[Role]:
    """What AOTAutograd does with each output of a forward graph."""
    described = _get_metadata().output_info

    def find_role(description: Any) -> Role:
        while hasattr(description, "base"):  # A part of a tensor subclass.
            description = description.base
        if not isinstance(description, PlainAOTOutput):
            return Role.INTERNAL
        kind = described[description.idx].output_type
        if kind in (OutputType.alias_of_input, OutputType.is_input):
            return Role.ALIAS_OF_INPUT
        return Role.ALIAS if kind.name.startswith("alias_of") else Role.RESULT

    return list(map(find_role, module.graph.output_node().meta.get("desc", ())))


def _writes_inputs(metadata: Any) -> bool:
    return any(
        each.mutates_data or each.mutates_metadata or each.mutates_storage_metadata
        for each in metadata.input_info
    )


def _keeps_signature(module: GraphModule, input_count: int) -> bool:
    """Whether AOTAutograd has merged no inputs, opened no tensor subclass and added no effects."""
    inputs = [node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")]
    outputs = module.graph.output_node().meta.get("desc", ())
    results = [each for each in outputs if not isinstance(each, InputMutationAOTOutput)]
    return inputs == list(map(PlainAOTInput, range(input_count))) and results == list(
        map(PlainAOTOutput, range(len(_get_metadata().output_info)))
    )


def _needs_wrapper(metadata: Any) -> bool:
    """Whether AOTAutograd's wrapper, which costs more than a small kernel, has anything to do."""
    return (
        metadata.grad_enabled_mutation is not None
        or _writes_inputs(metadata)
        or any(
            each.output_type != OutputType.non_alias or each.dynamic_dims
            for each in metadata.output_info
        )
    )


def _refuse_backward(_: Sequence[Any]) -> NoReturn:
    raise Error("a model that is compiled with freeze=True has no backward pass", "usage")


class _Compilers:
    """Compiles the graphs that AOTAutograd makes of one from Dynamo."""

    def __init__(self, settings: Settings, input_count: int, weights: freezing.Weights) -> None:
        self.settings, self.input_count, self.weights = settings, input_count, weights
        self.backward_graphs: list[GraphModule] = []
        self.metadata: Any = None
        # The call of a graph for inference, if it has the signature of Dynamo's.
        self.plain_call: Call | None = None
        self.note_recipe: Callable[[Recipe], None] = lambda _: None

    def partition(self, joint: GraphModule, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        described = joint.graph.output_node().meta.get("desc", [])
        described = pytree.arg_tree_leaves(described)[: kwargs["num_fwd_outputs"]]
        activations.mask_by_clamped_results(joint.graph)
        # Otherwise a checkpoint on a GPU would pass PyTorch's own generator from graph to graph.
        with torch._functorch.config.patch(graphsafe_rng_functionalization=False):
            forward, backward = min_cut_rematerialization_partition(joint, *args, **kwargs)
        higher_order.annotate_replays(forward.graph, backward.graph, described)
        activations.save_channels_last(forward.graph, backward.graph, kwargs["num_fwd_outputs"])
        self.backward_graphs.append(backward)
        return forward, backward

    def compile_forward(self, graph: GraphModule, _: Sequence[Any]) -> Call:
        roles, settings, later_graphs = _find_roles(graph), self.settings, self.backward_graphs
        self.metadata = _get_metadata()
        view_written_inputs(graph.graph, roles)

        def make_runner(frozen: Collection[Node]) -> Runner:
            runner = Runner(graph, settings, roles, frozen, later_graphs)
            self.note_recipe(runner.recipe)
            return runner

        if weights := freezing.find_placeholders(graph.graph, self.weights):
            return _defer(lambda: freezing.FrozenGraph(graph, weights, make_runner))
        return _defer(lambda: make_runner(()).load({}))

    def compile_inference(self, graph: GraphModule, examples: Sequence[Any]) -> Call:
        call = self.compile_forward(graph, examples)
        if _keeps_signature(graph, self.input_count):
            self.plain_call = call
        return call

    def compile_backward(self, graph: GraphModule, _: Sequence[Any]) -> Call:
        settings = self.settings
        call = _box(_refuse_backward) if self.weights else None
        call = call or _defer(lambda: Runner(graph, settings).load({}))
        # Autograd may run it while Dynamo is tracing, which must not follow it into our code.
        return _box(torch.compiler.disable(call))


def _survive_aliases(compiled: Any, module: GraphModule, settings: Settings) -> Any:
    """Dynamo reuses a graph for inputs that overlap in ways that its examples did not."""

    def call(*inputs: Any) -> Any:
        try:
            return compiled(*inputs)
        except Error as error:
            if error.kind != "aliased_arguments":
                raise
            settings.reporter.report({"a whole call": str(error)})
        return module(*inputs)

    return call


def _keep_when_built(compilers: _Compilers, place: graph_cache.Place) -> None:
    guards, metadata = place.spell_new_guards(), compilers.metadata

    def keep(recipe: Recipe) -> None:
        with graph_cache.only_costing_time():
            place.store(graph_cache.Entry(recipe, metadata, guards))

    compilers.note_recipe = keep


def _finish(compiled: Any, metadata: Any, module: GraphModule, settings: Settings) -> Any:
    if _writes_inputs(metadata) and settings.allows_fallback:
        return _survive_aliases(compiled, module, settings)
    return compiled


def _restore(entry: graph_cache.Entry, module: GraphModule, settings: Settings) -> Any:
    call = _defer(lambda: load_again(entry.recipe, settings))
    if not _needs_wrapper(entry.metadata):
        return lambda *inputs: call(inputs)
    # The wrapper reads no more of AOTAutograd's configuration.
    config: Any = types.SimpleNamespace(keep_inference_input_mutations=True)
    wrapper = RuntimeWrapper([], trace_joint=False, disable_amp=torch._C._is_any_autocast_enabled())
    wrapped = wrapper.post_compile(call, config, runtime_metadata=entry.metadata)
    return _finish(lambda *inputs: wrapped(list(inputs)), entry.metadata, module, settings)


def _compile(settings: Settings, module: Any, examples: Sequence[Any]) -> Any:
    # Compiled autograd wraps its graph, which has neither weights nor written inputs.
    is_plain = isinstance(module, GraphModule)
    place = None
    if is_plain:
        with graph_cache.only_costing_time():
            place = graph_cache.Place(module, examples, settings)
            if entry := place.load():
                return _restore(entry, module, settings)
        substitutes.substitute(module, substitutes.FOR_AUTOGRAD)
    is_frozen = is_plain and settings.flags.get("freeze")
    weights = freezing.find_weights(module, examples) if is_frozen else {}
    compilers = _Compilers(settings, len(examples), weights)
    steps: dict[str, Any] = {
        "partition_fn": compilers.partition,
        "fw_compiler": compilers.compile_forward,
        "bw_compiler": compilers.compile_backward,
        "inference_compiler": compilers.compile_inference,
    }
    compiled = aot_module_simplified(
        module,
        examples,
        **steps,
        decompositions=decompositions.get_for_autograd() | cuda.get_table(),
        keep_inference_input_mutations=True,
    )
    if not is_plain or compilers.metadata is None:
        return compiled
    if call := compilers.plain_call:
        if place:
            with graph_cache.only_costing_time():
                _keep_when_built(compilers, place)
        if not _needs_wrapper(compilers.metadata):
            return lambda *inputs: call(inputs)
    return _finish(compiled, compilers.metadata, module, settings)


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
    name: str | None = None,
) -> Any:
    """`name` labels the region in PyTorch's own logs and profiles."""
    flags = dict(options or {})
    require_known(flags, OPTIONS)
    if mode not in _MODES:
        raise Error(f"there is no mode {mode!r}; the modes are {', '.join(_MODES)}", "usage")
    if flags.get("tf32") is None:
        flags["tf32"] = cuda.allows_tf32()
    settings = Settings(
        flags, fallback.is_allowed(flags), fallback.get_reporter(), torch.get_default_dtype()
    )
    if any(isinstance(example, list | tuple | dict) for example in examples):
        return flatten_graph_inputs(module, examples, functools.partial(_compile, settings))
    return _compile(settings, module, examples)

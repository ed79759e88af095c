"""`options={"freeze": True}`: a snapshot of each weight, which all graphs of a model share."""

import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    PlainAOTInput,
    SubclassGetAttrAOTInput,
)
from torch.fx import Graph, GraphModule, Node
from torch.utils.weak import WeakIdKeyDictionary

from .._forks import renew_lock_in_children
from . import subclasses
from .callers import PerCompiledFunction
from .outputs import find_writes
from .recipes import Call
from .runner import Runner
from .writer import explain_unsupported


@dataclass
class Weight:
    is_buffer: bool
    # If its snapshot is to hold several codes in each byte: the bits of one.
    code_bits: int | None = None


# By the number of an input of Dynamo's graph, and the path of a part if that is a tensor subclass.
Weights = Mapping[tuple[int, str], Weight]


def find_weights(module: GraphModule, examples: Sequence[Any]) -> Weights:
    """The inputs of Dynamo's graph that a module holds."""
    weights = {}
    for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
        # The source is the expression that fetches the input, as `self._buffers['mean']`.
        source = getattr(node.meta.get("grapharg"), "source", None)
        table = getattr(getattr(source, "base", None), "member", None)
        if table in ("_parameters", "_buffers"):
            for part in [*subclasses.list_parts(examples[position])] or [subclasses.Part("")]:
                weights[position, part.path] = Weight(table == "_buffers", part.code_bits)
    return weights


def find_placeholders(graph: Graph, weights: Weights) -> dict[Node, Weight]:
    """The same weights, as inputs of a graph from AOTAutograd."""
    found = {}
    for node in graph.find_nodes(op="placeholder"):
        description, path = node.meta.get("desc"), ""
        while isinstance(description, SubclassGetAttrAOTInput):
            path = f".{description.attr}{path}"
            description = description.base
        if isinstance(description, PlainAOTInput) and (description.idx, path) in weights:
            found[node] = weights[description.idx, path]
    return found


def _find_written(graph: Graph) -> set[Node]:
    """The inputs that a forward graph writes, or that AOTAutograd writes after it."""
    outputs = graph.output_node().meta.get("desc", ())
    later = [each.mutated_input for each in outputs if isinstance(each, InputMutationAOTOutput)]
    inputs = graph.find_nodes(op="placeholder")
    written = {node for node in inputs if node.meta.get("desc") in later}
    return written | {write.all_input_nodes[0] for write in find_writes(graph)}


def _get_version(tensor: torch.Tensor) -> int:
    """It counts writes. Tensors that were made in inference mode have none."""
    return -1 if tensor.is_inference() else tensor._version


@dataclass
class _Snapshot:
    data: torch.Tensor
    version: int
    # The weight's dtype and sizes, and the bits of its codes if `data` has them packed.
    form: tuple[torch.dtype, torch.Size, int | None]


class _Snapshots:
    """Those of one result of `torch.compile`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        renew_lock_in_children(self)
        # None for a tensor that stays live.
        self._taken = WeakIdKeyDictionary()
        # Changes whenever a snapshot is given up.
        self.generation = 0

    def keep_live(self, tensor: torch.Tensor) -> None:
        self.generation += self._taken.get(tensor) is not None
        self._taken[tensor] = None

    def note_writes(self, weights: Sequence[torch.Tensor], are_buffers: Sequence[bool]) -> None:
        """A buffer that changes is state, such as a cache, unless parameters have changed with it.

        Then a checkpoint was loaded or the model was trained, and the snapshot stays whole.
        """
        changed = []
        for tensor, is_buffer in zip(weights, are_buffers, strict=True):
            if (snapshot := self._taken.get(tensor)) and snapshot.version != _get_version(tensor):
                snapshot.version = _get_version(tensor)
                changed.append((tensor, is_buffer))
        if all(is_buffer for _, is_buffer in changed):
            for tensor, _ in changed:
                self.keep_live(tensor)

    def take(self, tensor: torch.Tensor, is_buffer: bool, bits: int | None) -> torch.Tensor | None:
        snapshot, form = self._taken.get(tensor), (tensor.dtype, tensor.shape, bits)
        if (tensor in self._taken and snapshot is None) or (is_buffer and tensor.is_inference()):
            return None
        # `Module.to` changes the dtype of a parameter in place.
        if not snapshot or snapshot.form != form:
            # That of a GPU's weight is kept in the host's memory, from which code loads it.
            copy = subclasses.pack_codes(tensor, bits) if bits else tensor.detach()
            copy = copy.to("cpu", copy=not bits)
            snapshot = self._taken[tensor] = _Snapshot(copy, _get_version(tensor), form)
        data: torch.Tensor = snapshot.data
        return data


_snapshots = PerCompiledFunction(_Snapshots)


@dataclass
class _Loaded:
    call: Call
    state: tuple[int, list[int]]
    frozen: list[Node]
    # They drop this when the weights or the snapshots go.
    watchers: list[Any]


def _can_freeze(node: Node) -> bool:
    example = node.meta["val"]
    is_static = all(type(size) is int for size in example.shape)
    return is_static and not explain_unsupported(example)


def _pack_on_each_call(call: Call, position: int, bits: int) -> Call:
    """For codes that have turned out to be state, after the graph was made to take them packed."""
    return lambda inputs: call(
        [*inputs[:position], subclasses.pack_codes(inputs[position], bits), *inputs[position + 1 :]]
    )


class FrozenGraph:
    """Dynamo uses one graph for all modules of a class, and each has its own weights."""

    def __init__(
        self,
        graph: GraphModule,
        weights: Mapping[Node, Weight],
        make_runner: Callable[[Collection[Node]], Runner],
    ) -> None:
        positions = {node: n for n, node in enumerate(graph.graph.find_nodes(op="placeholder"))}
        self._nodes, self._are_buffers = list(weights), [x.is_buffer for x in weights.values()]
        self._positions = [positions[node] for node in weights]
        self._written, self._make_runner = _find_written(graph.graph), make_runner
        self._code_bits = {
            node: weight.code_bits
            for node, weight in weights.items()
            if weight.code_bits and node not in self._written and _can_freeze(node)
        }
        for node, bits in self._code_bits.items():
            subclasses.take_packed_codes(node, bits)
        self._runners: dict[tuple[Node, ...], Runner] = {}
        self._loaded: dict[tuple[int, ...], _Loaded] = {}

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        snapshots, weights = _snapshots.get(), [inputs[position] for position in self._positions]
        identity, versions = (id(snapshots), *map(id, weights)), list(map(_get_version, weights))
        loaded = self._loaded.get(identity)
        if not loaded or loaded.state != (snapshots.generation, versions):
            with snapshots.lock:
                loaded = self._update(identity, snapshots, weights)
                loaded.state = snapshots.generation, versions
        return loaded.call(inputs)

    def _update(
        self, identity: tuple[int, ...], snapshots: _Snapshots, weights: list[torch.Tensor]
    ) -> _Loaded:
        snapshots.note_writes(weights, self._are_buffers)
        frozen = {}
        for node, tensor, is_buffer in zip(self._nodes, weights, self._are_buffers, strict=True):
            if node in self._written:
                snapshots.keep_live(tensor)
            elif _can_freeze(node):
                data = snapshots.take(tensor, is_buffer, self._code_bits.get(node))
                if data is not None:
                    frozen[node] = data
        everything = self._loaded
        if identity not in everything or everything[identity].frozen != list(frozen):
            if tuple(frozen) not in self._runners:
                self._runners[tuple(frozen)] = self._make_runner(set(frozen))
            call = self._runners[tuple(frozen)].load(frozen)
            for node, position in zip(self._nodes, self._positions, strict=True):
                if node in self._code_bits and node not in frozen:
                    call = _pack_on_each_call(call, position, self._code_bits[node])
            watchers = [
                weakref.ref(each, lambda _: everything.pop(identity, None))
                for each in (snapshots, *weights)
            ]
            everything[identity] = _Loaded(call, (-1, []), list(frozen), watchers)
        return everything[identity]

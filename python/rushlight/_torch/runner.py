"""Compiles a graph from AOTAutograd, leaving to PyTorch what the compiler refuses."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .. import _native
from .._errors import Error
from . import building, cuda, devices, fallback
from .custom_writes import write_in_place
from .driver import build_driver
from .higher_order import find_replays, unwrap_checks
from .importer import Refusal
from .outputs import Role, find_own_views
from .recipes import Call, Recipe, SegmentRecipe
from .segments import Partition, Segment
from .translation import Translation

_RUNS_EAGERLY = "rushlight_runs_eagerly"


@dataclass
class Settings:
    flags: Mapping[str, Any]
    allows_fallback: bool
    reporter: fallback.Reporter
    default_dtype: torch.dtype


def _compile_once(
    recipe: SegmentRecipe, settings: Settings, compiled: dict[tuple[str, str], _native.Session]
) -> None:
    if (key := recipe.get_key()) not in compiled:
        compiled[key] = building.compile_text(recipe.text, recipe.complete(settings.flags))


def _find_repeated_draws(module: GraphModule) -> list[Node]:
    """The random ops whose numbers both the forward and the backward pass draw."""
    return find_replays(module.graph) + list(filter(cuda.drops_attention, module.graph.nodes))


class Runner:
    def __init__(
        self,
        module: GraphModule,
        settings: Settings,
        roles: Sequence[Role] = (),
        frozen: Collection[Node] = (),
        later_graphs: Sequence[GraphModule] = (),
    ) -> None:
        """The one warning also lists what will fall back in `later_graphs`."""
        self._module, self._settings, self._frozen = module, settings, frozen
        self._compiled: dict[tuple[str, str], _native.Session] = {}
        unwrap_checks(module.graph)
        if settings.allows_fallback:
            write_in_place(module.graph)
        has_gpu = devices.uses_gpu(module.graph)
        if has_gpu:
            devices.move_indices(module.graph)
            for graph in (module, *later_graphs):
                cuda.retype_generator_states(graph.graph)
        outputs: Any = module.graph.output_node().args[0]
        roles = roles or [Role.INTERNAL] * len(outputs)
        own_views = find_own_views(outputs, roles)
        self._eager: fallback.Reasons = {}
        if settings.allows_fallback:
            self._eager = fallback.find_foreseeable(module)
        elif has_gpu:
            self._eager = fallback.find_transfers(module)
        # Each round but the last rules out more nodes.
        while True:
            self._keep_replays_together(later_graphs)
            partition = Partition(module.graph, self._eager, own_views)
            segments = [step for step in partition.steps if isinstance(step, Segment)]
            translations = {each: self._compile(each) for each in segments}
            compiled = {segment: each for segment, each in translations.items() if each}
            if len(compiled) == len(segments):
                break
        eager_ops = fallback.name_ops(self._eager)
        names = dict(eager_ops)
        for graph in later_graphs if settings.allows_fallback else ():
            names |= fallback.name_ops(fallback.find_foreseeable(graph))
        settings.reporter.report(names)
        passed = {segment: each.passed for segment, each in compiled.items()}
        driver = build_driver(module, partition, passed, roles, frozen)
        self.recipe = Recipe([each.recipe for each in compiled.values()], driver, eager_ops)

    def _keep_replays_together(self, later_graphs: Sequence[GraphModule]) -> None:
        """PyTorch cannot draw our random numbers again, nor we its. The forward pass decides."""
        replays = _find_repeated_draws(self._module)
        reasons = [self._eager[node] for node in replays if node in self._eager]
        if reasons and not later_graphs and not replays[0].meta.get(_RUNS_EAGERLY):
            raise Error(
                f"a random op of the forward pass cannot be repeated: {reasons[0]}", "unsupported"
            )
        if reasons or any(node.meta.get(_RUNS_EAGERLY) for node in replays):
            self._eager = (
                dict.fromkeys(replays, "its draws are repeated with those of others") | self._eager
            )
            for node in (node for each in later_graphs for node in _find_repeated_draws(each)):
                node.meta[_RUNS_EAGERLY] = True

    def _compile(self, segment: Segment) -> Translation | None:
        """Gives None after ruling out some of its nodes."""
        if any(
            node in self._eager for node in segment.nodes if node.target is not operator.getitem
        ):
            return None  # An earlier segment has done so.
        settings = self._settings
        try:
            translation = Translation(self._module, segment, self._frozen, settings.default_dtype)
        except Refusal as refusal:
            self._rule_out(segment, {refusal.node: refusal.reason}, refusal)
            return None
        try:
            _compile_once(translation.recipe, settings, self._compiled)
        except building.CompileError as error:
            causes = building.find_causes(error.text, error.flags).items()
            self._rule_out(
                segment, {translation.importer.find_node(n): why for n, why in causes}, error
            )
            return None
        return translation

    def _rule_out(self, segment: Segment, causes: Mapping[Node | None, str], error: Error) -> None:
        """A cause that belongs to no node rules out them all."""
        refused: fallback.Reasons = {}
        for node, reason in causes.items():
            is_op = node and node.op == "call_function" and node.target is not operator.getitem
            for each in fallback.find_alike(node) if node and is_op else segment.nodes:
                if each.op == "call_function" and each not in self._eager:
                    refused[each] = reason
        if not refused or (fallback.name_ops(refused) and not self._settings.allows_fallback):
            raise building.add_reproducer(error) from None
        self._eager |= refused

    def load(self, frozen: Mapping[Node, torch.Tensor]) -> Call:
        """`frozen` has the data of each frozen input."""
        snapshots = {node.name: data for node, data in frozen.items()}
        return self.recipe.load(self._compiled, snapshots, self._settings.flags)


def load_again(recipe: Recipe, settings: Settings) -> Call:
    """As `Runner.load`, for the recipe of an earlier runner with the same settings."""
    compiled: dict[tuple[str, str], _native.Session] = {}
    for segment in recipe.segments:
        _compile_once(segment, settings, compiled)
    settings.reporter.report(recipe.eager_ops)
    return recipe.load(compiled, {}, settings.flags)

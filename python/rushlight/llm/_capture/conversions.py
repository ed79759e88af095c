"""Turns the rules by which `transformers` renames, splits and joins tensors into recipes."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from ..._errors import Error
from .definition import Recipe, Tensors


@dataclass
class _Conversion:
    """One use of a converter, which may have several sources and several results."""

    converter: Any
    model: Any
    first_target: str
    # Each with the converter's pattern that its key matched.
    sources: list[tuple[str, Recipe]] = field(default_factory=list)

    def run(self, stored: Tensors) -> dict[str, torch.Tensor]:
        for pattern, source in self.sources:
            self.converter.collected_tensors[pattern].append(source(stored))
        results = self.converter.convert(self.first_target, self.model, self.model.config)
        return {name: r[0] if isinstance(r, list) else r for name, r in results.items()}

    def compute(self, name: str, stored: Tensors) -> torch.Tensor:
        return self.run(stored)[name]


def follow_rules(
    model: Any, rules: list[Any], sources: Mapping[str, Recipe], stored: Tensors
) -> tuple[dict[str, Recipe], dict[str, str]]:
    """Gives the weights' recipes, and the keys that none needs with what they were renamed to."""
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    state = model.state_dict()
    rename: Callable[..., tuple[str, str | None]] = partial(
        rename_source_key, base_model_prefix=model.base_model_prefix, meta_state_dict=state
    )
    recipes, unused = {}, {}
    conversions: dict[str, _Conversion] = {}
    # Experts are stacked in this order.
    for key in sorted(sources, key=dot_natural_key):
        name, pattern = rename(key, renamings, converters)
        if name not in state and key in state:
            name, pattern = key, None
        if name not in state:
            unused[key] = name
        elif pattern is None:
            recipes[name] = sources[key]
        else:
            if name not in conversions:
                conversions[name] = _Conversion(deepcopy(by_pattern[pattern]), model, name)
            conversions[name].sources.append((pattern, sources[key]))
    for conversion in conversions.values():
        names = (name for name in _try_out(conversion, stored) if name in state)
        recipes |= {name: partial(conversion.compute, name) for name in names}
    return recipes, unused


def _try_out(conversion: _Conversion, stored: Tensors) -> list[str]:
    """Gives the names of the results."""
    try:
        return list(conversion.run(stored))
    except Exception as error:
        name = conversion.first_target
        raise Error(f"the stored tensors do not make up the weight '{name}': {error}") from error

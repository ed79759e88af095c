"""Finds a model's weights among the tensors of a GGUF file, and undoes the converter's changes.

`transformers` has rules for that for its newer architectures. For the older ones it takes the names
from the `gguf` package, and has processors in NumPy.
"""

import math
import re
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import gguf
import torch
from transformers import modeling_gguf_pytorch_utils as processors
from transformers.integrations.gguf import gguf_conversion_mapping as rules

from .conversions import follow_rules
from .definition import Recipe, Tensors
from .gguf_file import GgufFile

# With this as their `np`, the processors take tensors, and can be traced.
_NUMPY = SimpleNamespace(
    array_split=torch.tensor_split, expand_dims=torch.unsqueeze, log=torch.log, stack=torch.stack
)
# The converter joins the rows of these. The property counts those of the second.
_PAIRS = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate", "ssm.inner_size"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha", "ssm.time_step_rank"),
}
# The converter gives these their keys itself, so the `gguf` package lacks them.
_FURTHER_KEYS = {
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
}
_LAYER = re.compile(r"(?<=\.)\d+(?=\.)")


def find_recipes(file: GgufFile, model: Any, stored: Tensors) -> dict[str, Recipe]:
    """Every one of `stored` must have a use, or the model is not the file's."""
    if file.architecture in rules.GGUF_ARCHS:
        mapping = rules.GGUF_ARCHS[file.architecture](model.config)
        for rule in mapping:
            if hasattr(rule, "operations"):
                rule.operations = [_avoid_indices(operation) for operation in rule.operations]
        recipes, unused = follow_rules(model, mapping, _take_apart(file, stored), stored)
    else:
        recipes, unused = _match_names(file, model, stored)
    ignored = model._keys_to_ignore_on_load_unexpected or ()
    for key, name in unused.items():
        if not any(re.search(pattern, name) for pattern in ignored):
            raise file.make_error(
                f"the {model.config.model_type} model of transformers has no place for '{key}'",
                "unsupported",
            )
    return recipes


def _take_apart(file: GgufFile, stored: Tensors) -> dict[str, Recipe]:
    """The stored tensors' recipes, with a pair of matrices in place of one that joins the two."""
    sources: dict[str, Recipe] = {}
    for key in stored:
        tensor = file.tensors[key]
        joined = next((joined for joined in _PAIRS if f".{joined}." in key), None)
        if not joined:
            sources[key] = tensor.decode
            continue
        first, second, size_property = _PAIRS[joined]
        split = -file.properties[f"{file.architecture}.{size_property}"]
        for part, rows in ((first, slice(split)), (second, slice(split, None))):
            sources[key.replace(joined, part)] = partial(_take_rows, tensor.decode, rows)
    return sources


def _take_rows(recipe: Recipe, rows: slice, stored: Tensors) -> torch.Tensor:
    return recipe(stored)[rows]


def _match_names(
    file: GgufFile, model: Any, stored: Tensors
) -> tuple[dict[str, Recipe], dict[str, str]]:
    """Gives what `follow_rules` does."""
    processor_class: Any = processors.TENSOR_PROCESSORS.get(
        file.architecture, processors.TensorProcessor
    )
    processor = processor_class(model.config.to_dict())
    architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[file.architecture]
    depth = max(model.config.num_hidden_layers, getattr(model.config, "num_decoder_layers", 0))
    name_map = gguf.get_tensor_name_map(architecture, depth)

    recipes: dict[str, Recipe] = {}
    by_key: dict[str, Recipe] = {}
    names: dict[str, str] = {}
    for name, weight in model.state_dict().items():
        owner = model.get_submodule(name.rpartition(".")[0])
        if keys := _find_experts(name, owner, stored):
            recipes[name] = partial(_join_experts, file, keys, owner)
            names |= dict.fromkeys(keys, name)
        elif key := _find_key(name, model.base_model_prefix, name_map, processor, stored):
            recipe = partial(_process, file, key, processor, weight.shape)
            recipes[name] = by_key.setdefault(key, recipe)
            names[key] = name
    # A tensor without a use is named as its like in the first layer is.
    unused = {key: key for key in stored if key not in names}
    for key in unused:
        if layer := _LAYER.search(key):
            unused[key] = _LAYER.sub(layer[0], names.get(_LAYER.sub("0", key, 1), key), 1)
    return recipes, unused


def _find_key(name: str, prefix: str, name_map: Any, processor: Any, stored: Tensors) -> str | None:
    spellings = (name, name.removeprefix(f"{prefix}."))
    keys = [name_map.get_name(spelling, (".weight", ".bias")) for spelling in spellings]
    # The converter adds a suffix to some of the names that have none.
    keys += [f"{key}.weight" for key in keys if key]
    further: dict[str, str] = {}
    processor.perform_fallback_tensor_mapping(further, "", "", name)
    if (layer := _LAYER.search(name)) and (key := _FURTHER_KEYS.get(name[layer.end() + 1 :])):
        keys.append(f"blk.{layer[0]}.{key}")
    return next((key for key in [*keys, *further] if key in stored), None)


def _process(
    file: GgufFile, key: str, processor: Any, shape: torch.Size, stored: Tensors
) -> torch.Tensor:
    weight = file.tensors[key].decode(stored)
    # No converter changes the output matrix, and a processor may want to store it by itself.
    if key != "output.weight":
        with patch.object(processors, "np", _NUMPY):
            weight = processor.process(weights=weight, name=key).weights
    # Some writers drop the sizes that are 1.
    if weight.shape != shape and weight.squeeze().shape == tuple(n for n in shape if n != 1):
        return weight.reshape(shape)
    return weight


def _find_experts(name: str, owner: Any, stored: Tensors) -> list[str]:
    """The keys that make up a weight, if it is one of those that stack a layer's experts."""
    parts = re.search(r"\.(\d+)\..*\.?experts\.(gate_up|down)_proj(_bias)?$", name)
    if not parts or not hasattr(owner, "is_concatenated"):
        return []
    layer, projection, is_bias = parts.groups()
    pattern = f"blk.{layer}.ffn_{{}}_exps.{'bias' if is_bias else 'weight'}"
    for projections in ([projection], projection.split("_")):
        if all(pattern.format(each) in stored for each in projections):
            return [pattern.format(each) for each in projections]
    return []


def _join_experts(file: GgufFile, keys: list[str], owner: Any, stored: Tensors) -> torch.Tensor:
    """In the file, each is [experts, outputs, inputs], or a bias of [experts, outputs]."""
    weight, *others = (file.tensors[key].decode(stored) for key in keys)
    if others and owner.is_concatenated:
        weight = torch.cat([weight, *others], 1)
    elif others:
        weight = torch.stack([weight, *others], 2).flatten(1, 2)
    return weight.mT if owner.is_transposed and weight.dim() == 3 else weight


@dataclass
class _Regrouping:
    """A permutation that swaps two factors of an axis. As views, it leaves a weight quantised."""

    axis: int
    start: int
    factors: tuple[int, int, int]

    def apply(self, tensor: torch.Tensor) -> torch.Tensor:
        axis, length = self.axis, tensor.shape[self.axis] - self.start
        rest = tensor.narrow(axis, self.start, length).unflatten(axis, self.factors)
        rest = rest.transpose(axis, axis + 1).flatten(axis, axis + 2)
        return torch.cat([tensor.narrow(axis, 0, self.start), rest], axis) if self.start else rest

    def convert(self, tensors: Any, target_patterns: list[str], **_: Any) -> Tensors:
        (tensor,) = tensors.values()
        return {target_patterns[0]: self.apply(tensor[0] if isinstance(tensor, list) else tensor)}


def _avoid_indices(operation: Any) -> Any:
    if not isinstance(operation, rules.PermuteRows | rules.PermuteInputFeatures):
        return operation
    order = operation.permutation
    places = torch.arange(len(order))
    if torch.equal(order, places):
        factors = (1, 1, len(order))
    else:
        run = int((order != places).nonzero()[0])
        stride = int(order[run])
        factors = (len(order) // stride, stride // run, run)
    if math.prod(factors) != len(order) or not _Regrouping(0, 0, factors).apply(places).equal(
        order
    ):
        return operation
    if isinstance(operation, rules.PermuteRows):
        return _Regrouping(0, operation.offset, factors)
    return _Regrouping(1, 0, factors)

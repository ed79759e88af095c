"""Quantises a float model. Its weights go to a new file, under their names in the model."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from ..._errors import Error
from .blocks import FORMATS, decode_blocks
from .definition import Definition, Recipe, Tensors
from .quantizing_blocks import encode_blocks
from .weight_files import write_once


@dataclass(frozen=True)
class _Mix:
    usual: str
    # For the matrix that gives the logits.
    output: str
    # For the values' and the feed-forward outputs' matrices, in about half of the layers.
    sensitive: str


# These are llama.cpp's Q8_0, Q4_0 and Q4_K_M.
MIXES = {
    "q8_0": _Mix("Q8_0", "Q8_0", "Q8_0"),
    "q4_0": _Mix("Q4_0", "Q6_K", "Q4_0"),
    "q4_k": _Mix("Q4_K", "Q6_K", "Q6_K"),
}
# For rows that are no multiple of a K format's block.
_SUBSTITUTES = {"Q4_K": "Q5_0", "Q6_K": "Q8_0"}
_SENSITIVE = re.compile(r"\.(\d+)\..*\b(v_proj|down_proj|w2)\b")
# A small error there would choose another expert.
_ROUTER = re.compile(r"\.(gate|router)\.")
_FEWEST_ROWS = 32


@dataclass(frozen=True)
class _Entry:
    """One weight in the new file."""

    key: str
    # On the meta device, as the model has it.
    weight: torch.Tensor
    # None if it is kept as it is.
    format: str | None
    # Blocks run along a matmul's inputs, which some layers have as their rows.
    is_transposed: bool

    def describe(self) -> torch.Tensor:
        if not self.format:
            return self.weight
        *rows, inputs = (self.weight.mT if self.is_transposed else self.weight).shape
        blocks = FORMATS[self.format]
        row_bytes = inputs // blocks.block_elements * blocks.block_bytes
        return torch.empty((*rows, row_bytes), dtype=torch.uint8, device="meta")

    def encode(self, weight: torch.Tensor) -> torch.Tensor:
        if not self.format:
            return weight
        # A block's scale is a half, and a NaN fails both comparisons.
        low, high, limit = *weight.aminmax(), torch.finfo(torch.float16).max
        if not (-limit <= low and high <= limit):
            raise Error(f"'{self.key}' cannot be quantised: it has values that are huge or NaN")
        return encode_blocks(weight.mT if self.is_transposed else weight, self.format)

    def decode(self, stored: Tensors) -> torch.Tensor:
        if not self.format:
            return stored[self.key]
        weight: torch.Tensor = decode_blocks(stored[self.key], self.format)
        return weight.mT if self.is_transposed else weight


def quantize_definition(
    definition: Definition, data: Tensors, mix: str, path: Path, report: Callable[[str], None]
) -> Definition:
    """`data` holds the values of `definition.stored`."""
    model = definition.model
    names: dict[Recipe, list[str]] = {}
    for name, recipe in definition.recipes.items():
        names.setdefault(recipe, []).append(name)
    entries = {recipe: _plan_entry(model, tied, MIXES[mix]) for recipe, tied in names.items()}
    recipes = {entry.key: recipe for recipe, entry in entries.items()}
    stored = {entry.key: entry.describe() for entry in entries.values()}
    total, done, reported = sum(tensor.nbytes for tensor in stored.values()), 0, -1

    def compute(key: str) -> torch.Tensor:
        nonlocal done, reported
        if (tenths := 10 * done // total) > reported:
            report(f"quantising to {mix}: {10 * tenths}%")
        done, reported = done + stored[key].nbytes, tenths
        return entries[recipes[key]].encode(recipes[key](data))

    write_once(path, stored, compute)
    decoders = {recipe: entry.decode for recipe, entry in entries.items()}
    decoding = {name: decoders[recipe] for name, recipe in definition.recipes.items()}
    return dataclasses.replace(definition, weight_file=path, stored=stored, recipes=decoding)


def _plan_entry(model: Any, tied_names: list[str], mix: _Mix) -> _Entry:
    name = tied_names[0]
    weight = model.get_parameter_or_buffer(name).detach()
    owners = [model.get_submodule(each.rpartition(".")[0]) for each in tied_names]
    owner = owners[0]
    is_transposed = isinstance(owner, Conv1D) or getattr(owner, "is_transposed", False)
    format = None
    if _is_matrix(model, name, weight, owner):
        format = mix.usual
        if any(each is model.get_output_embeddings() for each in owners):
            format = mix.output
        elif _is_sensitive(model, name):
            format = mix.sensitive
        inputs = weight.shape[-2 if is_transposed else -1]
        choices = (format, _SUBSTITUTES.get(format, format))
        format = next((f for f in choices if inputs % FORMATS[f].block_elements == 0), None)
    return _Entry(name, weight, format, is_transposed)


def _is_matrix(model: Any, name: str, weight: torch.Tensor, owner: Any) -> bool:
    """Whether it is one that is worth quantising, and that bears it."""
    if weight.dim() < 2 or min(weight.shape[-2:]) < _FEWEST_ROWS or _ROUTER.search(name):
        return False
    if isinstance(owner, torch.nn.Embedding):
        # Tables of positions and the like are small.
        return len(weight) == getattr(model.config.get_text_config(), "vocab_size", None)
    is_expert = hasattr(owner, "is_concatenated") and weight.dim() == 3
    return is_expert or isinstance(owner, torch.nn.Linear | Conv1D)


def _is_sensitive(model: Any, name: str) -> bool:
    """The first and the last eighth of the layers, and every third of the others."""
    if not (match := _SENSITIVE.search(name)):
        return False
    layer, depth = int(match[1]), int(model.config.get_text_config().num_hidden_layers)
    return not depth // 8 <= layer < 7 * depth // 8 or (layer - depth // 8) % 3 == 2

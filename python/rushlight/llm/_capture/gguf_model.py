"""Defines a model from a GGUF file."""

from typing import Any

import torch

from .definition import Definition
from .gguf_config import read_config
from .gguf_file import GgufFile
from .gguf_tokenizer import find_end_tokens
from .gguf_weights import find_recipes
from .skeleton import build_skeleton, complete_skeleton

# Properties of `general.sampling`, with their names in a generation config.
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


def define_gguf(file: GgufFile) -> Definition:
    model = build_skeleton(read_config(file))
    # The tensors that scale the rotary frequencies become a part of the model's tables.
    stored = {
        key: tensor.describe()
        for key, tensor in file.tensors.items()
        if not key.startswith("rope_")
    }
    recipes = complete_skeleton(model, find_recipes(file, model, stored), stored, str(file.path))
    _scale_frequencies(file, model)
    if model.can_generate():
        settings = model.generation_config
        settings.eos_token_id = find_end_tokens(file) or None
        for key, name in _SAMPLING.items():
            if (value := file.properties.get(f"general.sampling.{key}")) is not None:
                setattr(settings, name, value)
                settings.do_sample = True
    return Definition(model, file.path, stored, recipes)


def _scale_frequencies(file: GgufFile, model: Any) -> None:
    """`rope_freqs` divides those of the layers without a window. Llama 3's scaling is stored so."""
    tables: list[torch.Tensor] = [
        table
        for name, table in model.named_buffers()
        if name.endswith("inv_freq") and "sliding_attention" not in name
    ]
    rotated = file.properties.get(f"{file.architecture}.rope.dimension_count")
    if rotated and any(2 * len(table) != rotated for table in tables):
        raise file.make_error(
            f"the {model.config.model_type} model of transformers cannot rotate just {rotated} of "
            "a head's elements",
            "unsupported",
        )
    if "rope_freqs.weight" in file:
        divisors = file.tensors["rope_freqs.weight"].decode(file)
        if not tables or any(table.shape != divisors.shape for table in tables):
            raise file.make_error("'rope_freqs.weight' does not fit the model's rotary frequencies")
        for table in tables:
            table /= divisors

"""A model as `transformers` defines it, apart from the data of its weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Tensors = Mapping[str, torch.Tensor]
# Computes one weight from the stored tensors. One that holds floats comes out in float32.
Recipe = Callable[[Tensors], torch.Tensor]


@dataclass
class Definition:
    # In float32 and in eval mode. All that `compute_weights` gives is on the meta device, and the
    # other tensors hold their values. Its `generation_config` is the checkpoint's.
    model: Any
    # What the program takes as `parameters`. It leads to any other shards or parts.
    weight_file: Path
    # The tensors of that file by their keys, on the meta device. Quantised ones are bytes.
    stored: Tensors
    # By the weights' names in the model's `state_dict()`. Tied weights share one.
    recipes: Mapping[str, Recipe]

    def compute_weights(self, stored: Tensors) -> Tensors:
        """This is traced into the program. Tied weights are one tensor under several names."""
        weights = {recipe: recipe(stored) for recipe in dict.fromkeys(self.recipes.values())}
        return {name: weights[recipe] for name, recipe in self.recipes.items()}


def read_plain(key: str, stored: Tensors) -> torch.Tensor:
    """With its key bound, the recipe of a weight that is stored as it is used."""
    tensor = stored[key]
    return tensor.float() if tensor.is_floating_point() else tensor

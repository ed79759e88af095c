"""A model as `transformers` defines it, apart from the data of its weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

Tensors = Mapping[str, torch.Tensor]


@dataclass
class Definition:
    # In float32 and in eval mode. All that `compute_weights` gives is on the meta device, and the
    # other buffers hold their values.
    model: Any
    # The tensors of the weight files by their keys, on the meta device. Quantised ones are bytes.
    stored: Tensors
    # From those to the model's weights, by their names in its `state_dict()`. It is traced, so it
    # becomes part of the program. Tied weights are one tensor under several names.
    compute_weights: Callable[[Tensors], Tensors]

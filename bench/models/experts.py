"""A small Mixtral, in which each token goes to two of eight experts."""

from typing import Any

import torch
import transformers

from . import Work, vary_vectors
from .published import Positional


class _ExpertLoop(torch.nn.Module):
    """Gives each expert its own tokens, with none of the ops that ONNX lacks."""

    def __init__(self, experts: Any) -> None:
        super().__init__()
        self.gates_and_ups = torch.nn.ParameterList(w.T.contiguous() for w in experts.gate_up_proj)
        self.downs = torch.nn.ParameterList(w.T.contiguous() for w in experts.down_proj)

    def forward(self, x: torch.Tensor, choices: torch.Tensor, shares: torch.Tensor) -> Any:
        slots, results = [], []
        for expert, (first, second) in enumerate(zip(self.gates_and_ups, self.downs, strict=True)):
            slots.append((choices.flatten() == expert).nonzero()[:, 0])
            gate, up = (x[slots[-1] // choices.shape[1]] @ first).chunk(2, -1)
            results.append((torch.nn.functional.silu(gate) * up) @ second)
        places = torch.zeros_like(choices).flatten()
        order = torch.cat(slots)
        places = places.scatter(0, order, torch.arange(order.shape[0]))
        return (torch.cat(results)[places.view_as(choices)] * shares[..., None]).sum(1)


class Mixture(Positional):
    def suit_onnx(self) -> None:
        model: Any = self.model
        for layer in model.layers:
            layer.mlp.experts = _ExpertLoop(layer.mlp.experts)


def mixtral(is_tiny: bool) -> Work:
    sizes: dict[str, Any] = {
        "hidden_size": 32 if is_tiny else 512,
        "intermediate_size": 48 if is_tiny else 1792,
        "num_hidden_layers": 1 if is_tiny else 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "vocab_size": 1000,
    }
    model = transformers.MixtralModel(transformers.MixtralConfig(**sizes, use_cache=False))
    vary_vectors(model)
    tokens = torch.randint(sizes["vocab_size"], (1, 16 if is_tiny else 128))
    return Work(Mixture(model, ["input_ids"], "last_hidden_state"), (tokens,))

"""Generation through `rushlight.compile`, with a KV cache that is written in place."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import Cache

import rushlight


class WindowCache(Cache):
    """Stores the keys and values of new tokens at their positions in tensors of a fixed length."""

    def __init__(self, tensors: list[torch.Tensor], positions: torch.Tensor) -> None:
        super().__init__(layers=[])
        self.tensors, self.positions = tensors, positions

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *_: Any,
        **__: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return (
            self.tensors[2 * layer_idx].index_copy_(2, self.positions, key_states),
            self.tensors[2 * layer_idx + 1].index_copy_(2, self.positions, value_states),
        )


class Step(torch.nn.Module):
    """Reads any number of tokens, and gives the likeliest next one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, cache: list[torch.Tensor]
    ) -> Any:
        is_visible = torch.arange(cache[0].shape[2]) <= positions[:, None]
        output = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=is_visible[None, None],
            past_key_values=WindowCache(cache, positions),
            logits_to_keep=1,
        )
        return output.logits[0].argmax(-1)


def generate(model: Any, prompt: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
    config, length = model.config, len(prompt) + count + 1
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    cache = [
        torch.zeros(1, heads, length, width, dtype=model.dtype)
        for _ in range(2 * config.num_hidden_layers)
    ]
    # One program serves both the prompt and each single token after it.
    new = {0: torch.export.Dim("new", max=length)}
    example = torch.zeros(2, dtype=torch.int64), torch.arange(2), cache
    step = rushlight.compile(Step(model), example, dynamic_shapes=(new, new, [None] * len(cache)))

    tokens, positions = prompt, torch.arange(len(prompt))
    for _ in range(count):
        tokens, positions = step(tokens, positions, cache), positions[-1:] + 1
        yield tokens

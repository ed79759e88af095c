"""Prefill and decode on TinyLlama's layers: five of them, which makes 702 MB in f16."""

import copy
from typing import Any

import torch
import transformers

from . import Work, count_bytes, quantized, vary_vectors

# The cache has room for this many tokens after the prompt.
_SPARE_POSITIONS = 32


class Prefill(torch.nn.Module):
    """Gives the logits of the last token, then each layer's keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
        output = self.model(input_ids=tokens, use_cache=True, logits_to_keep=1)
        layers = output.past_key_values.layers
        return output.logits, *(part for layer in layers for part in (layer.keys, layer.values))


class _InPlaceCache(transformers.Cache):
    def __init__(self, tensors: tuple[torch.Tensor, ...], position: torch.Tensor) -> None:
        super().__init__(layers=[])
        self.tensors, self.position = tensors, position

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        pairs = zip(self.tensors[2 * layer : 2 * layer + 2], (keys, values), strict=True)
        return tuple(held.index_copy_(2, self.position, new) for held, new in pairs)


class Decode(torch.nn.Module):
    """Writes one token's keys and values into the cache, and gives its logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.adds_mask = False

    def suit_onnx(self) -> None:
        """The attention that is exported adds its mask to the scores, whatever the mask's dtype."""
        self.adds_mask = True

    def forward(
        self, token: torch.Tensor, position: torch.Tensor, *cache: torch.Tensor
    ) -> tuple[torch.Tensor]:
        mask = torch.arange(cache[0].shape[2]) <= position[:, None]
        if self.adds_mask:
            mask = torch.where(mask, 0.0, -torch.inf).to(cache[0].dtype)
        output = self.model(
            input_ids=token,
            position_ids=position[None],
            attention_mask=mask[None, None],
            past_key_values=_InPlaceCache(cache, position),
        )
        return (output.logits,)


def _make_models(is_tiny: bool) -> tuple[Any, Any, torch.Tensor]:
    """The model in f16, the same weights in f32, and a prompt."""
    sizes: dict[str, Any] = {
        "hidden_size": 128 if is_tiny else 2048,
        "intermediate_size": 192 if is_tiny else 5632,
        "num_hidden_layers": 2 if is_tiny else 5,
        "num_attention_heads": 2 if is_tiny else 32,
        "num_key_value_heads": 1 if is_tiny else 4,
        "vocab_size": 96 if is_tiny else 32000,
        "initializer_range": 0.08 if is_tiny else 0.02,
    }
    wide: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()
    vary_vectors(wide)
    narrow = copy.deepcopy(wide)
    # Not half(), which would also round the rotary frequencies.
    for rounded, exact in zip(narrow.parameters(), wide.parameters(), strict=True):
        rounded.data = exact.half()
        exact.copy_(rounded)
    return narrow, wide, torch.randint(sizes["vocab_size"], (1, 32 if is_tiny else 512))


def prefill(is_tiny: bool) -> Work:
    narrow, wide, prompt = _make_models(is_tiny)
    return Work(Prefill(narrow), (prompt,), Prefill(wide))


def decode(is_tiny: bool, blocks: str | None = None) -> Work:
    narrow, wide, prompt = _make_models(is_tiny)
    if blocks:
        quantized.quantize(narrow, wide, blocks)
    logits, *parts = Prefill(wide)(prompt)
    cache = [torch.nn.functional.pad(part.half(), (0, 0, 0, _SPARE_POSITIONS)) for part in parts]
    inputs = logits.argmax(-1), torch.tensor([prompt.shape[1]]), *(c.contiguous() for c in cache)
    weights = [each for key, each in narrow.state_dict().items() if "embed_tokens" not in key]
    return Work(Decode(narrow), inputs, Decode(wide), count_bytes(*weights, *cache))

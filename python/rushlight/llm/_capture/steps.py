"""The functions of a program, as calls of the model. `_description.py` says what they do."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from . import caches, paging
from .caches import PagedCache, PairedCache, Rows
from .layout import Layout

Inputs = Mapping[str, torch.Tensor]


class Steps(torch.nn.Module):
    """Calling it runs a function while the model has the weights that `functional_call` gives."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._prefix = "decoder_" if model.config.is_encoder_decoder else ""
        self._parameters_of_forward = inspect.signature(model.forward).parameters
        # What `survey` has found: the layout, and the sizes of the encoder's result.
        self.layout: Layout
        self.encoded_sizes: tuple[int, ...] = ()

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def _call_decoder(self, tokens: torch.Tensor, **options: Any) -> Any:
        """Of the options, the model gets those that it has names for, as from `generate`."""
        known = {name: x for name, x in options.items() if name in self._parameters_of_forward}
        return self.model(**{f"{self._prefix}input_ids": tokens}, **known, use_cache=True)

    def _start(self, source: torch.Tensor | None) -> tuple[Any, Any]:
        """Runs the model with a cache of its own. Gives its output, and its encoder's."""
        encoded = None if source is None else self.model.get_encoder()(source[None])
        tokens = torch.zeros(1, 2, dtype=torch.int64)
        return self._call_decoder(tokens, encoder_outputs=encoded), encoded

    def survey(self, source: torch.Tensor | None, cache_dtype: str) -> int:
        """Finds what the model caches, and gives the size of its vocabulary."""
        output, encoded = self._start(source)
        self.layout = Layout(output.get("cache"), cache_dtype)
        self.encoded_sizes = tuple(encoded[0].shape[1:]) if encoded else ()
        return int(output.logits.shape[-1])

    def embed(self, inputs: Inputs, *_: Any) -> torch.Tensor:
        hidden: torch.Tensor = self.model(input_ids=inputs["tokens"][None])[0]
        return hidden[0]

    def encode(self, inputs: Inputs, pools: Sequence[torch.Tensor], _: Any) -> None:
        cache = self._start(inputs["source"])[0].cache.cross_attention_cache
        pages, start = inputs["source_pages"][None], torch.zeros(1, dtype=torch.int64)
        rows = Rows(pools, pages, start, key_count=None, past_count=0, is_padded=True)
        for layer, places in zip(cache.layers, self.layout.source_layers, strict=True):
            for heads, states in zip(places.heads, (layer.keys, layer.values), strict=False):
                rows.write(heads, states)

    def prefill(self, inputs: Inputs, pools: Sequence[torch.Tensor], counts: Any) -> torch.Tensor:
        batch = {name: tensor[None] for name, tensor in inputs.items()}
        return self._advance(batch, pools, counts)[0, inputs["wanted"]]

    def decode(self, inputs: Inputs, pools: Sequence[torch.Tensor], counts: Any) -> torch.Tensor:
        return self._advance({**inputs, "tokens": inputs["tokens"][:, None]}, pools, counts)[:, 0]

    def _advance(
        self, inputs: Inputs, pools: Sequence[torch.Tensor], counts: Mapping[str, Any]
    ) -> torch.Tensor:
        """`counts` has the lengths that are known as numbers. Other rows are padded to pages."""
        tokens, pages, start = inputs["tokens"], inputs["pages"], inputs["start"]
        batch, new = tokens.shape
        is_padded = "start" not in counts
        keys = pages.shape[1] * paging.PAGE_SIZE if is_padded else counts["start"] + new
        rows = Rows(pools, pages, start, keys, keys - new, is_padded)
        cache = PagedCache(rows, self.layout.layers, inputs["slot"])
        # Without a mask, some models make one from the length of their cache.
        all_visible = torch.ones(batch, keys, dtype=torch.bool)
        has_attention = any(places.heads for places in self.layout.layers)
        options = {
            "cache": cache,
            f"{self._prefix}attention_mask": all_visible if has_attention else None,
            f"{self._prefix}position_ids": start[:, None] + torch.arange(new),
        }
        if self.encoded_sizes:
            options |= self._attend_to_source(inputs, pools, counts, cache)
        with caches.masking_by_rows(rows, all_visible):
            logits: torch.Tensor = self._call_decoder(tokens, **options).logits
        cache.store_states()
        return logits.float()

    def _attend_to_source(
        self,
        inputs: Inputs,
        pools: Sequence[torch.Tensor],
        counts: Mapping[str, Any],
        cache: PagedCache,
    ) -> dict[str, Any]:
        pages, length = inputs["source_pages"], inputs["source_length"]
        is_text = self.model.main_input_name == "input_ids"
        is_padded = is_text and "source_length" not in counts
        keys = counts.get("source_length", self.encoded_sizes[0])
        keys = pages.shape[1] * paging.PAGE_SIZE if is_padded else keys
        rows = Rows(pools, pages, length, keys, keys, is_padded)
        crossed = PagedCache(rows, self.layout.source_layers, inputs["slot"])
        crossed.read_all(length)
        # The decoder looks only at its sizes, since the keys and values are in the cache.
        encoded = torch.zeros(pages.shape[0], keys, *self.encoded_sizes[1:])
        return {
            "cache": PairedCache(cache, crossed),
            "encoder_outputs": BaseModelOutput(last_hidden_state=encoded),
            "attention_mask": torch.arange(keys) < length[:, None] if is_padded else None,
        }

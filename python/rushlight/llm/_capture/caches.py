"""A cache with the interface of `transformers`, whose data lies in the pools of a program."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import cache_utils, masking_utils

from . import paging
from .layout import Heads, LayerPlaces, State


@dataclass
class Rows:
    """Where the sequences of one call are in their pages."""

    pools: Sequence[torch.Tensor]
    pages: torch.Tensor
    # How many tokens each holds, as a tensor of [B].
    start: torch.Tensor
    # How many keys attention sees once the new ones are in. Rows that hold fewer are padded.
    key_count: Any
    # The same less the new ones. It is what the model takes for the length of its cache.
    past_count: Any
    is_padded: bool
    # The sliding windows that the model has made masks for.
    masked_windows: set[int] = field(default_factory=set)

    def write(self, heads: Heads, states: torch.Tensor) -> None:
        paging.write(self.pools[heads.pool], heads.first, self.pages, self.start, states)

    def read(self, heads: Heads, length: torch.Tensor, window: int | None) -> torch.Tensor:
        first = self.start - (window - 1) if window and window in self.masked_windows else None
        pool = self.pools[heads.pool]
        held = paging.read(pool, heads.first, heads.count, self.pages, length, first)
        if self.is_padded:
            return held
        # The copy costs nothing, and keeps PyTorch from asking whether the last page is full.
        return held.narrow(2, 0, self.key_count).clone(memory_format=torch.contiguous_format)


class _PagedLayer(cache_utils.DynamicLayer):
    """With a sliding window it has all keys too, and the model's mask hides the early ones."""

    def __init__(self, rows: Rows, places: LayerPlaces) -> None:
        cache_utils.DynamicLayer.__init__(self)
        self.is_initialized = True
        self._rows, self._heads, self._window = rows, places.heads, places.window

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        for heads, states in zip(self._heads, (key_states, value_states), strict=True):
            self._rows.write(heads, states)
        return self.read(self._rows.start + key_states.shape[2])

    def read(self, length: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (self._rows.read(x, length, self._window) for x in self._heads)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._rows.past_count


class _RecurrentLayer(cache_utils.LinearAttentionLayer):
    """A sequence that has no state yet has one of zeros, so all take the same path."""

    def __init__(self, rows: Rows, states: Sequence[State], slot: torch.Tensor) -> None:
        count = 1 + max(state.index for state in states)
        cache_utils.LinearAttentionLayer.__init__(self, number_of_states=count)
        self._rows, self._states, self._slot = rows, states, slot
        for state in states:
            held = rows.pools[state.pool][slot]
            is_fresh = (rows.start == 0).view(-1, *[1] * (held.ndim - 1))
            getattr(self, state.group)[state.index] = held.masked_fill(is_fresh, 0)
            getattr(self, f"is_{state.group}_initialized")[state.index] = True
            self.has_previous_state[state.index] = True
            if state.group == "conv_states":
                self.conv_kernel_size[state.index] = held.shape[-1]

    def store(self) -> None:
        for state in self._states:
            self._rows.pools[state.pool][self._slot] = getattr(self, state.group)[state.index]

    def get_seq_length(self) -> Any:
        return self._rows.past_count


class _HybridLayer(_RecurrentLayer, _PagedLayer):  # type: ignore[misc, override]
    def __init__(self, rows: Rows, places: LayerPlaces, slot: torch.Tensor) -> None:
        _PagedLayer.__init__(self, rows, places)
        _RecurrentLayer.__init__(self, rows, places.states, slot)


def _make_layer(rows: Rows, places: LayerPlaces, slot: torch.Tensor) -> Any:
    if places.heads and places.states:
        return _HybridLayer(rows, places, slot)
    if places.states:
        return _RecurrentLayer(rows, places.states, slot)
    return _PagedLayer(rows, places) if places.heads else cache_utils.DummyLayer()


class PagedCache(cache_utils.DynamicCache):
    def __init__(self, rows: Rows, layers: Sequence[LayerPlaces], slot: torch.Tensor) -> None:
        cache_utils.Cache.__init__(self, [_make_layer(rows, places, slot) for places in layers])
        self._rows = rows

    def read_all(self, length: torch.Tensor) -> None:
        """Cross-attention takes a layer's keys and values without an update."""
        for layer in self.layers:
            if isinstance(layer, _PagedLayer):
                layer.read(length)

    def store_states(self) -> None:
        for layer in self.layers:
            if isinstance(layer, _RecurrentLayer):
                layer.store()

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self._rows.past_count

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self._rows.start if self._rows.is_padded else self._rows.past_count

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self._rows.key_count, 0


class PairedCache(cache_utils.EncoderDecoderCache):
    """A decoder's own cache, and that of its cross-attention."""

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self.self_attention_cache.get_query_offset(layer_idx)


@contextlib.contextmanager
def masking_by_rows(rows: Rows, all_visible: torch.Tensor) -> Iterator[None]:
    """Lets each row have its own query offset, and leaves out a padding mask that hides nothing."""

    def make_mask(*, mask_function: Any, q_offset: Any = 0, **options: Any) -> Any:
        def is_visible(batch: Any, head: Any, query: Any, key: Any) -> Any:
            offset = q_offset.view(-1, 1, 1, 1) if torch.is_tensor(q_offset) else q_offset
            return mask_function(batch, head, query + offset, key)

        if window := options.get("local_size"):
            rows.masked_windows.add(window)
        if options.get("attention_mask") is all_visible:
            options["attention_mask"] = None
        options |= {"use_vmap": False, "allow_is_bidirectional_skip": False}
        return masking_utils.eager_mask(mask_function=is_visible, **options)

    masking_utils.ALL_MASK_ATTENTION_FUNCTIONS["eager"] = make_mask
    try:
        yield
    finally:
        del masking_utils.ALL_MASK_ATTENTION_FUNCTIONS["eager"]

"""Finds what a model keeps in its cache, and gives each such tensor a place in a pool."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from transformers import cache_utils

from ..._errors import Error
from .._description import Pool
from . import paging

# Other layers keep more than keys, values and states of a fixed size.
_KNOWN_LAYERS = (
    cache_utils.DummyLayer,
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
PageKind = Literal["pages", "source_pages"]


@dataclass(frozen=True)
class Heads:
    """Where the keys or the values of one layer lie."""

    pool: int
    first: int
    count: int


@dataclass(frozen=True)
class State:
    """Where one recurrent state lies. A layer holds it as `getattr(layer, group)[index]`."""

    pool: int
    group: Literal["conv_states", "recurrent_states"]
    index: int


@dataclass
class LayerPlaces:
    # Of the keys and the values, if the layer has any.
    heads: tuple[Heads, ...] = ()
    # How many of the latest keys the layer keeps, unless it keeps all.
    window: int | None = None
    states: list[State] = field(default_factory=list)


def _list_states(layer: Any) -> Iterator[tuple[Any, int, torch.Tensor]]:
    for group in ("conv_states", "recurrent_states"):
        for index, state in getattr(layer, group, {}).items():
            if state is not None:
                yield group, index, state


class Layout:
    """Made from the cache that the model has filled for one sequence."""

    def __init__(self, cache: Any, dtype: str) -> None:
        self._dtype = dtype
        self.pools: list[Pool] = []
        # For each kind and width of heads, the pool's number and the heads that it has so far.
        self._shared: dict[tuple[PageKind, int], tuple[int, int]] = {}
        is_paired = type(cache) is cache_utils.EncoderDecoderCache
        self.layers = self._place(cache.self_attention_cache if is_paired else cache, "pages")
        self.source_layers = (
            self._place(cache.cross_attention_cache, "source_pages") if is_paired else []
        )

    def _place(self, cache: Any, kind: PageKind) -> list[LayerPlaces]:
        if type(cache) is not cache_utils.DynamicCache:
            raise Error(f"it has a cache of its own, {type(cache).__name__}", "unsupported")
        return [self._place_layer(layer, kind) for layer in cache.layers]

    def _place_layer(self, layer: Any, kind: PageKind) -> LayerPlaces:
        if type(layer) not in _KNOWN_LAYERS:
            raise Error(f"its cache has a {type(layer).__name__}", "unsupported")
        places = LayerPlaces(window=getattr(layer, "sliding_window", None))
        if getattr(layer, "keys", None) is not None:
            places.heads = tuple(self._place_heads(x, kind) for x in (layer.keys, layer.values))
        for group, index, state in _list_states(layer):
            if state.shape[0] != 1:
                raise Error("the batch is not the first axis of its state", "unsupported")
            places.states.append(State(len(self.pools), group, index))
            dtype = str(state.dtype).removeprefix("torch.")
            self.pools.append(Pool("slots", dtype, tuple(state.shape[1:])))
        return places

    def _place_heads(self, states: torch.Tensor, kind: PageKind) -> Heads:
        if states.ndim != 4 or states.shape[0] != 1:
            raise Error(f"it caches keys of the sizes {list(states.shape)}", "unsupported")
        _, count, _, width = states.shape
        number, first = self._shared.get((kind, width), (len(self.pools), 0))
        self._shared[kind, width] = number, first + count
        pool = Pool(kind, self._dtype, paging.get_row_sizes(first + count, width))
        self.pools[number : number + 1] = [pool]
        return Heads(number, first, count)

"""Calls a model's functions for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..._devices import to_host
from ..._native import DeviceArray
from ..._program import Program, get_caller, get_device
from .._description import Description

Logits = NDArray[np.float32]
Pools = Sequence[NDArray[Any] | DeviceArray]

# No sequence is given this page, so a runner may read and write it as padding.
SPARE_PAGE = 0


@dataclass
class Place:
    """Where a sequence's state lies in the pools."""

    # The number of tokens that it holds.
    start: int = 0
    # They reach at least to the end of the call that is to come.
    pages: list[int] = field(default_factory=list)
    slot: int = 0
    source_length: int = 0
    source_pages: list[int] = field(default_factory=list)


class Runner(Protocol):
    """The functions of `_description.py`. The engine may overwrite the logits that they give."""

    description: Description
    # Where the pools must be.
    device: str
    # Whether `prefill` takes each prompt whole, at any length, in place of `chunk_lengths`.
    takes_whole_prompts: bool

    def encode(self, source: NDArray[Any], place: Place, pools: Pools) -> None: ...

    def prefill(self, tokens: list[int], wanted: range, place: Place, pools: Pools) -> Logits: ...

    def decode(self, tokens: list[int], places: list[Place], pools: Pools) -> Logits:
        """`places` is the same list as last time only if each has just moved on within its page."""


def count_pages(length: int, page_size: int) -> int:
    return -(-length // page_size)


def to_indices(values: object) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def pad_pages(rows: list[list[int]], width: int) -> NDArray[np.int64]:
    return to_indices([row[:width] + [SPARE_PAGE] * (width - len(row)) for row in rows])


class CapturedRunner:
    """Runs a program with the functions that `_description.py` describes, for one engine."""

    takes_whole_prompts = False

    def __init__(self, program: Program, description: Description) -> None:
        self.description, self.device = description, get_device(program["decode"])
        self._program, self._decode = program, get_caller(program["decode"])
        self._places: list[Place] = []

    def encode(self, source: NDArray[Any], place: Place, pools: Pools) -> None:
        self._program["encode"](source, to_indices(place.source_pages), *pools)

    def prefill(self, tokens: list[int], wanted: range, place: Place, pools: Pools) -> Logits:
        width = count_pages(place.start + len(tokens), self.description.page_size)
        inputs = [tokens, wanted, place.start, place.pages[:width], place.slot]
        if self.description.source:
            inputs += [place.source_length, place.source_pages]
        logits: Logits = to_host(self._program["prefill"](*map(to_indices, inputs), *pools))
        return logits

    def decode(self, tokens: list[int], places: list[Place], pools: Pools) -> Logits:
        if places is not self._places:
            self._prepare_batch(places)
        for row, place in enumerate(places):
            self._tokens[row], self._starts[row] = tokens[row], place.start
        logits: Logits = to_host(self._decode(*self._inputs, *pools)[0])
        return logits

    def _prepare_batch(self, places: list[Place]) -> None:
        width = max(place.start for place in places) // self.description.page_size + 1
        tokens, starts = np.zeros((2, len(places)), np.int64)
        pages = pad_pages([place.pages for place in places], width)
        inputs = [tokens, starts, pages, to_indices([place.slot for place in places])]
        if self.description.source:
            rows = [place.source_pages for place in places]
            inputs.append(to_indices([place.source_length for place in places]))
            inputs.append(pad_pages(rows, max(map(len, rows))))
        self._inputs, self._tokens, self._starts = inputs, tokens.data, starts.data
        self._places = places

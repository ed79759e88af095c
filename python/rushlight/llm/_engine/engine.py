"""Takes requests from any thread, and lets one thread at a time step them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .requests import Choice, FinishReason, Request, Source, Usage
from .runner import Runner


class Generation:
    """A submitted request. Dropping the last reference to it cancels it.

    Iterating steps the engine whenever no choice is ready, and raises the `error` at the end.
    """

    usage: Usage
    # None until it has ended and all its choices have been taken.
    finish_reason: FinishReason | None
    error: Exception | None

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Choice:
        raise NotImplementedError

    def take(self) -> list[Choice]:
        """The choices that are ready. It neither waits nor raises."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Ends it and frees its pages. It never waits for a step."""
        raise NotImplementedError


class Engine:
    # The most tokens that a sequence may hold: the least that the model and the cache allow.
    context: int
    vocabulary: int

    def __init__(
        self,
        runner: Runner,
        *,
        context: int | None = None,
        max_batch: int | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        raise NotImplementedError

    def submit(self, request: Request) -> Generation:
        """Queues a request, or raises an Error of the kind "usage". It never waits for a step."""
        raise NotImplementedError

    def step(self) -> bool:
        """Makes one call of the model. False if there was nothing to do."""
        raise NotImplementedError

    def score(self, tokens: Sequence[int], source: Source | None = None) -> NDArray[np.float32]:
        """The logits after each token, as [tokens, vocabulary]."""
        raise NotImplementedError

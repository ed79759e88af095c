"""A sequence as the scheduler sees it, and what becomes of its logits."""

import time
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cache import Lease
from .chunking import Cuts
from .requests import Choice, FinishReason, Usage
from .runner import Logits
from .sampling import Chooser


class Job:
    """Other threads only take its choices, read how it ended, and set `is_cancelled`."""

    # Whether it wants the logits after every token, and not just after the last.
    wants_all_logits = False

    def __init__(
        self, prompt: list[int], cuts: Cuts, source: NDArray[Any] | None, source_length: int
    ) -> None:
        # The prompt, and then the tokens that have been chosen.
        self.tokens, self.cuts = prompt, cuts
        self.source, self.source_length = source, source_length
        # It stands for nothing unless the job is running.
        self.lease = Lease()
        # It was in a batch that failed, so it decodes alone until it holds so many tokens.
        self.alone_until = 0

        self.choices: deque[Choice] = deque()
        self.usage = Usage(len(prompt))
        self.started_at: float | None = None
        self.is_cancelled = False
        self.error: Exception | None = None
        # Set last, after all its choices and its error.
        self.finish_reason: FinishReason | None = None

    def receive(self, logits: Logits) -> FinishReason | None:
        """Takes rows of logits, whose last is that of the last token that the lease holds."""
        raise NotImplementedError


class GeneratingJob(Job):
    def __init__(
        self,
        prompt: list[int],
        cuts: Cuts,
        source: NDArray[Any] | None,
        source_length: int,
        chooser: Chooser,
    ) -> None:
        super().__init__(prompt, cuts, source, source_length)
        self._chooser = chooser
        self._first_token_at = 0.0

    def receive(self, logits: Logits) -> FinishReason | None:
        if self.lease.start < len(self.tokens):
            return None
        choice = self._chooser.choose(logits[-1])
        usage, now = self.usage, time.perf_counter()
        if not usage.generated_tokens:
            usage.prefill_ms = (now - (self.started_at or now)) * 1000
            self._first_token_at = now
        usage.decode_ms = (now - self._first_token_at) * 1000
        usage.generated_tokens += 1
        self.tokens.append(choice.id)
        self.choices.append(choice)
        return choice.finish_reason


class ScoringJob(Job):
    wants_all_logits = True

    def __init__(
        self,
        prompt: list[int],
        cuts: Cuts,
        source: NDArray[Any] | None,
        source_length: int,
        vocabulary: int,
    ) -> None:
        super().__init__(prompt, cuts, source, source_length)
        self.logits = np.empty((len(prompt), vocabulary), np.float32)

    def receive(self, logits: Logits) -> FinishReason | None:
        end = self.lease.start
        self.logits[end - len(logits) : end] = logits
        return "length" if end == len(self.tokens) else None

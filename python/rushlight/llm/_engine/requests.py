"""What the engine is asked for, and what it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

FinishReason = Literal["stop", "length", "cancelled", "error"]
# What an encoder-decoder's encoder reads: token ids, or float32 features.
Source = Sequence[int] | NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a token is chosen. The steps run in the order of the fields, as in `transformers`."""

    # Added to the logits of these tokens.
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    # Divides the positive logits, and multiplies the negative ones, of all the sequence's tokens.
    repetition_penalty: float = 1.0
    # Subtracted from the logit of a generated token: once, and once for each time that it came.
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    # These are never chosen, and these not as the first token.
    suppressed: Collection[int] = ()
    suppressed_first: Collection[int] = ()
    # 0 takes the first of the largest logits.
    temperature: float = 1.0
    # 0 keeps all.
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    # None draws a fresh one.
    seed: int | None = None
    # If set, each choice has its log-probability, and those of so many of the likeliest tokens.
    # They are the model's own, before any of the steps above.
    logprobs: int | None = None


class Constraint(Protocol):
    """A grammar that one sequence follows. What it raises ends that sequence alone."""

    def fill_mask(self, mask: NDArray[np.int32]) -> None:
        """Sets bit `id % 32` of `mask[id // 32]` if that token may come next, or else clears it."""

    def accept(self, token: int) -> bool:
        """Takes the chosen token, unless that is a stop token. True ends the sequence."""


@dataclass(frozen=True)
class Request:
    # For an encoder-decoder, the tokens that its decoder starts with.
    prompt: Sequence[int]
    # None goes on to the end of the context.
    max_tokens: int | None = None
    # Any of these ends the sequence. It is still given, as the last choice.
    stop_tokens: Collection[int] = ()
    sampling: Sampling = field(default_factory=Sampling)
    constraint: Constraint | None = None
    source: Source | None = None


class Choice(NamedTuple):
    id: int
    # Set on a sequence's last choice.
    finish_reason: Literal["stop", "length"] | None = None
    logprob: float | None = None
    # Ids with their log-probabilities, the likeliest first.
    top_logprobs: Sequence[tuple[int, float]] = ()


@dataclass
class Usage:
    """A sequence's counts and times so far."""

    prompt_tokens: int
    # Those of the prompt whose pages an earlier request had left.
    cached_tokens: int = 0
    generated_tokens: int = 0
    # From the start of its first call to its first token, and from there to its latest one.
    prefill_ms: float = 0.0
    decode_ms: float = 0.0

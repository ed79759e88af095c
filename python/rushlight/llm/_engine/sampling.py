"""Chooses the tokens of one request, with the native sampler."""

import math
import os

import numpy as np

from ... import _native
from ..._errors import Error
from .checks import read_ids, read_integer, read_number
from .requests import Choice, Request, Sampling
from .runner import Logits


def _make_sampler(sampling: Sampling, prompt: list[int], vocabulary: int) -> _native.Sampler:
    repetition_penalty = read_number("repetition_penalty", sampling.repetition_penalty)
    if np.float32(repetition_penalty) <= 0:
        raise Error(f"repetition_penalty must be above 0, not {repetition_penalty}", "usage")
    biased = read_ids("logit_bias", sampling.logit_bias, vocabulary)
    biases = [
        bias if bias == -math.inf else read_number("a logit's bias", bias)
        for bias in sampling.logit_bias.values()
    ]
    seed = int.from_bytes(os.urandom(8)) if sampling.seed is None else sampling.seed
    return _native.Sampler(
        vocabulary=vocabulary,
        biases=list(zip(biased, biases, strict=True)),
        repetition_penalty=repetition_penalty,
        presence_penalty=read_number("presence_penalty", sampling.presence_penalty),
        frequency_penalty=read_number("frequency_penalty", sampling.frequency_penalty),
        suppressed=read_ids("suppressed", sampling.suppressed, vocabulary),
        suppressed_first=read_ids("suppressed_first", sampling.suppressed_first, vocabulary),
        temperature=read_number("temperature", sampling.temperature, 0),
        top_k=min(read_integer("top_k", sampling.top_k), vocabulary) % vocabulary,
        top_p=read_number("top_p", sampling.top_p, 0, 1),
        min_p=read_number("min_p", sampling.min_p, 0, 1),
        seed=read_integer("seed", seed, None) % 2**64,
        penalized=list(set(prompt)) if repetition_penalty != 1 else [],
    )


class Chooser:
    def __init__(self, request: Request, prompt: list[int], vocabulary: int, context: int) -> None:
        self._sampler = _make_sampler(request.sampling, prompt, vocabulary)
        self._stop_tokens = frozenset(read_ids("stop_tokens", request.stop_tokens, vocabulary))
        self._constraint = request.constraint
        self._mask = None if self._constraint is None else np.zeros(-(-vocabulary // 32), np.int32)
        self._logprobs = request.sampling.logprobs
        if self._logprobs is not None:
            self._logprobs = min(read_integer("logprobs", self._logprobs), vocabulary)
        self.tokens_left = context - len(prompt)
        if request.max_tokens is not None:
            self.tokens_left = min(read_integer("max_tokens", request.max_tokens), self.tokens_left)

    def choose(self, logits: Logits) -> Choice:
        """It may overwrite the logits."""
        constraint, mask = self._constraint, self._mask
        if constraint is not None and mask is not None:
            constraint.fill_mask(mask)
        ranking = None if self._logprobs is None else _native.rank_logits(logits, self._logprobs)
        token = self._sampler.choose(logits, mask)
        self.tokens_left -= 1
        stops = token in self._stop_tokens or (constraint is not None and constraint.accept(token))
        choice = Choice(token, "stop" if stops else None if self.tokens_left > 0 else "length")
        if ranking is None:
            return choice
        log_sum, likeliest = ranking
        logprob = float(np.float32(float(logits[token]) - log_sum))
        return choice._replace(logprob=logprob, top_logprobs=likeliest)

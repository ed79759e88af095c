"""What the process of one engine is asked to do."""

import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..case import Array, Failure
from .llama_cpp import LlamaCpp

OURS = "rushlight"
# Whether each has flash attention.
PEERS = {"llama.cpp-flash": True, "llama.cpp-plain": False}


class Rushlight:
    def __init__(self, file: Path, threads: int) -> None:
        from rushlight import llm

        self._model = llm.load(file, threads=threads)

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        tokens = self._model.generate(prompt, max_tokens=count, temperature=0, ignore_eos=True)
        return (token.id for token in tokens)

    def score(self, tokens: list[int]) -> Array:
        return self._model.score(tokens)


_engine: Rushlight | LlamaCpp


def start(engine: str, shim: Path, file: Path, threads: int, length: int) -> tuple[float, bool]:
    """The time from importing the engine to its first token, and whether that took PyTorch."""
    global _engine
    began = time.perf_counter()
    if engine == OURS:
        _engine = Rushlight(file, threads)
    else:
        _engine = LlamaCpp(shim, file, threads, length, PEERS[engine])
    list(_engine.generate([5, 6, 7, 8], 1))
    return time.perf_counter() - began, "torch" in sys.modules


def time_generation(prompt: list[int], steps: int) -> tuple[float, float]:
    """The time to the first token, and the mean time of the steps after it."""
    began = time.perf_counter()
    times = [time.perf_counter() for _ in _engine.generate(prompt, 1 + steps)]
    if len(times) != 1 + steps:
        raise Failure(f"it gives {len(times)} tokens, not {1 + steps}")
    return times[0] - began, (times[-1] - times[0]) / steps


def score(tokens: list[int]) -> Array:
    return _engine.score(tokens)


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits.astype(np.float64) - logits.max()
    return shifted - float(np.log(np.exp(shifted).sum()))


def measure_divergence(expected: Array, logits: Array) -> float:
    """The Kullback-Leibler divergence in nats, as a mean over the rows."""
    pairs = zip(map(_log_softmax, expected), map(_log_softmax, logits), strict=True)
    return statistics.fmean((np.exp(wanted) * (wanted - got)).sum() for wanted, got in pairs)


def compare_with_reference(path: Path) -> float:
    reference = np.load(path)
    passages = zip(reference["tokens"].tolist(), reference["logits"], strict=True)
    return statistics.fmean(measure_divergence(wanted, score(ids)) for ids, wanted in passages)

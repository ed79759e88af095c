"""Loads a file in each engine, checks that they agree, and times them in turn."""

import contextlib
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..case import Array, Failure
from ..processes import Child
from ..runner import measure_error
from . import signature
from .catalog import Inputs
from .worker import OURS, PEERS

# For each engine in each round, and for any one request.
_ROUND_SECONDS, _LIMIT_SECONDS = 0.3, 300


@dataclass(frozen=True)
class Entry:
    title: str
    path: Path
    inputs: Inputs
    tolerance: float


@dataclass
class Race:
    title: str
    failure: str = ""
    error: float = 0
    # By engine. A call's time is there for each round.
    load_seconds: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, list[float]] = field(default_factory=dict)

    def get_median(self, engine: str) -> float:
        return statistics.median(self.seconds[engine])

    @property
    def best_peer(self) -> str:
        return min(PEERS, key=self.get_median)

    @property
    def speedup(self) -> float:
        """The median of the rounds' ratios, as the machine's speed drifts."""
        pairs = zip(self.seconds[self.best_peer], self.seconds[OURS], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)


def measure_difference(results: list[Array], expected: list[Array]) -> float:
    """As `measure_error`, which cannot take a result that is empty or all zero."""
    pairs = [each for each in zip(results, expected, strict=True) if not np.array_equal(*each)]
    return measure_error(*map(list, zip(*pairs, strict=True))) if pairs else 0


def _fill(race: Race, entry: Entry, children: dict[str, Child], threads: int, rounds: int) -> None:
    def ask(engine: str, function: str, *arguments: object) -> Any:
        name = f"onnx_files.worker:{function}"
        try:
            return children[engine].ask(name, *arguments, activity=function, seconds=_LIMIT_SECONDS)
        except Failure as failure:
            raise Failure(f"{engine}: {failure}") from None

    sizes = signature.bind_sizes(signature.read_inputs(entry.path), entry.inputs)
    # Ours comes last, when the others have started and are held still.
    for engine in (*PEERS, OURS):
        race.load_seconds[engine] = ask(engine, "load", engine, entry.path, threads, sizes)
    results, expected, *_ = (ask(each, "get_results", entry.inputs) for each in (OURS, *PEERS))
    race.error = measure_difference(results, expected)
    if race.error > entry.tolerance:
        raise Failure(f"the results differ by {race.error:.2g}, and may by {entry.tolerance:g}")
    for number in range(rounds):
        for engine in reversed(children) if number % 2 else children:
            median = ask(engine, "time_calls", entry.inputs, _ROUND_SECONDS)
            race.seconds.setdefault(engine, []).append(median)


def run(entry: Entry, logs: Path, threads: int, rounds: int) -> Race:
    race = Race(entry.title)
    with contextlib.ExitStack() as stack:
        children = {
            engine: stack.enter_context(
                contextlib.closing(Child(logs / f"{engine}.log", has_torch=False))
            )
            for engine in (OURS, *PEERS)
        }
        try:
            _fill(race, entry, children, threads, rounds)
        except Failure as failure:
            race.failure = str(failure)
    return race

"""Starts every engine of some workloads, checks their results, and times them in turn."""

import contextlib
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .artefacts import RECIPES, Maker
from .case import Array, Case, Failure, find_tool
from .catalog import ONE_THREAD, PEERS, UNFROZEN
from .processes import Child
from .results import Result

# A peer that takes over a second and this many times the fastest is timed in one round only.
_HOPELESS_RATIO = 4


class Limits:
    """The machine's multiply-add peaks and memory bandwidth, right now."""

    def __init__(self, threads: int) -> None:
        command = [str(find_tool("rushlight-limits")), str(threads)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def measure(self, kind: str) -> float:
        assert self._process.stdin and self._process.stdout
        print(kind, file=self._process.stdin)
        if not (answer := self._process.stdout.readline()):
            raise SystemExit("error: rushlight-limits has stopped")
        return float(answer)

    def close(self) -> None:
        self._process.communicate()


def _compare(results: list[Array], expected: list[Array], norm: Callable[[Array], Any]) -> float:
    shapes, wanted = ([each.shape for each in arrays] for arrays in (results, expected))
    if shapes != wanted:
        raise Failure(f"wrong results: the shapes are {shapes}, not {wanted}")
    errors = [
        norm(got.astype(np.float32) - want) / norm(want)
        for got, want in zip(results, expected, strict=True)
    ]
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max())


def measure_error(results: list[Array], expected: list[Array]) -> float:
    """The largest difference in any result, as a share of that result's largest element."""
    return _compare(results, expected, lambda array: np.abs(array).max())


def measure_distance(results: list[Array], expected: list[Array]) -> float:
    """The same in the Euclidean norm, which suits the noise of quantisation."""
    return _compare(results, expected, np.linalg.norm)


class Contender:
    """One engine on one workload, in a process of its own."""

    def __init__(self, case: Case, engine: str, run: str) -> None:
        self.case = replace(case, threads=1) if engine == ONE_THREAD else case
        self.engine, self.result = engine, Result(run)
        self._child: Child | None = None
        self._first_seconds = 0.0

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.result = Result(self.result.run, str(failure), self.result.note)
            self.close()

    def _check(self, activity: str, seconds: float) -> float:
        assert self._child
        results, taken = self._child.ask("worker:get_results", activity=activity, seconds=seconds)
        expected = self.case.load_expected()
        measure = measure_distance if self.case.workload.narrowing == "int8" else measure_error
        error = measure(results, expected)
        if error > (tolerance := self.case.workload.tolerance):
            raise Failure(f"wrong results: the error is {error:.2g}, and may be {tolerance:g}")
        self.result.error = max(error, self.result.error or 0)
        return float(taken)

    def prepare(self, maker: Maker) -> None:
        recipe, workload = RECIPES[self.engine], self.case.workload
        with self._recording_failure():
            facts = maker.make(*recipe.artefacts)
            self.result.work = (
                facts["bytes"] if workload.limit == "memory" else facts["flops"][workload.sample]
            )
            self.result.compile_seconds = facts.get("compile_seconds")

    def start(self) -> None:
        if self.result.failure:
            return
        recipe, case, result = RECIPES[self.engine], self.case, self.result
        self._child = Child(case.folder / f"run-{self.engine}.log", has_torch=recipe.has_torch)
        with self._recording_failure():
            request = "worker:load", recipe.engine_class, case
            facts = self._child.ask(*request, activity="loading", seconds=case.compile_limit)
            result.note, result.has_torch = facts["note"], facts["has_torch"]
            result.compile_seconds = result.compile_seconds or facts["compile_seconds"]
            limit = case.compile_limit if recipe.compiles_in_first_call else case.call_limit
            self._first_seconds = self._check("the first call", limit)

    def time_round(self, seconds: float, limit: float) -> None:
        if self._child:
            with self._recording_failure():
                allowed = seconds + self.case.call_limit
                median = self._child.ask(
                    "worker:time_calls", seconds, activity="a call", seconds=allowed
                )
                self.result.seconds.append(median)
                self.result.limits.append(limit)

    def finish(self, *, checks_again: bool) -> None:
        if self._child:
            with self._recording_failure():
                self.result.peak_bytes = self._child.read_peak_memory()
                if self.engine == UNFROZEN:
                    self.result.compile_seconds = self._first_seconds - self.result.median
                if checks_again:
                    self._check("a call", self.case.call_limit)
        self.close()

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None


def _dismiss_hopeless_peers(contenders: list[Contender]) -> None:
    timed = [each for each in contenders if each.result.seconds]
    fastest = min((each.result.median for each in timed), default=0)
    for each in timed:
        if each.engine in PEERS and each.result.median > max(1, _HOPELESS_RATIO * fastest):
            each.finish(checks_again=False)


def race(contenders: list[Contender], limits: Limits, rounds: int, seconds: float) -> None:
    """Gives each of the prepared contenders this many seconds a round, and fills in its result."""
    workload = contenders[0].case.workload
    try:
        for each in contenders:
            each.start()
        for number in range(rounds):
            limit = limits.measure(workload.limit)
            for each in reversed(contenders) if number % 2 else contenders:
                each.time_round(seconds, limit)
            _dismiss_hopeless_peers(contenders)
        for each in contenders:
            # Training has changed the weights.
            each.finish(checks_again=not workload.is_training)
    finally:
        for each in contenders:
            each.close()
    for each in contenders:
        result = each.result
        outcome = (
            result.failure or f"{1000 * result.median:.4g} ms, {result.share:.0%} of the limit"
        )
        print(f"{each.case.workload.name}: {each.engine}: {outcome}", file=sys.stderr, flush=True)

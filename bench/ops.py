"""Times single ops in Rushlight and in eager PyTorch, in turns, and checks that they agree."""

import argparse
import fnmatch
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import rushlight

from .op_catalog import OPS, Op

# The share of eager's speed that every op should reach.
_TARGET = 0.95
# The other engine's threads go on spinning for a while, so a turn starts with untimed calls.
_SETTLING_SECONDS, _TURN_SECONDS = 0.01, 0.02
# Of the largest result, as the error of a sum does not shrink with the sum.
_TOLERANCE = 2e-5


def _take_turn(call: Callable[[], Any], seconds: float) -> list[float]:
    durations: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not durations:
        call()
        durations.append(time.perf_counter() - start)
    return durations


def race(calls: Sequence[Callable[[], Any]], rounds: int) -> list[float]:
    """The median seconds of each call."""
    durations: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, durations, strict=True):
            _take_turn(call, _SETTLING_SECONDS)
            own += _take_turn(call, _TURN_SECONDS)
    return [statistics.median(own) for own in durations]


def agree(results: Any, expected: Any) -> bool:
    for result, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return False
        is_exact = not wanted.is_floating_point() and not wanted.is_complex()
        allowed = 0 if is_exact else _TOLERANCE * float(wanted.abs().max())
        if not torch.allclose(result, wanted, rtol=0, atol=allowed):
            return False
    return True


def list_names() -> list[str]:
    return [op.name for op in OPS]


def time_op(name: str, threads: int, rounds: int) -> list[float] | None:
    """The seconds of eager PyTorch and of Rushlight, or None if their results differ."""
    (op,) = (each for each in OPS if each.name == name)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    inputs = tuple(make() for make in op.makers)
    program = rushlight.compile(lambda *each: op.function(*each), inputs, threads=threads)
    if not agree(program(*inputs), op.function(*inputs)):
        return None
    return race([lambda: op.function(*inputs), lambda: program(*inputs)], rounds)


def _measure(op: Op, options: argparse.Namespace) -> float | None:
    """Prints the op's row. Gives its speed over eager's, or None if its results are wrong."""
    if not (times := time_op(op.name, options.threads, options.rounds)):
        print(f"{op.name:26}{op.family:13}differs from eager", flush=True)
        return None
    eager, own = times
    row = f"{op.name:26}{op.family:13}{eager * 1e3:9.3f}{own * 1e3:14.3f}{eager / own:8.2f}"
    print(row + "  slow" * (eager / own < _TARGET), flush=True)
    return eager / own


def _select(patterns: list[str]) -> list[Op]:
    def matches(op: Op, pattern: str) -> bool:
        return fnmatch.fnmatch(op.name, pattern) or op.family == pattern

    for pattern in patterns:
        if not any(matches(op, pattern) for op in OPS):
            sys.exit(f"error: no op matches '{pattern}'; --list shows them")
    return [op for op in OPS if any(matches(op, pattern) for pattern in patterns)]


def _parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench ops", description=__doc__)
    add = parser.add_argument
    add("ops", nargs="*", default=["*"], metavar="OP", help="a name, a pattern or a family (all)")
    add("--threads", type=int, default=torch.get_num_threads(), help="for each (%(default)s)")
    add("--rounds", type=int, default=3, help="turns for each (%(default)s)")
    add("--list", action="store_true", help="only list the ops")
    options = parser.parse_args(arguments)
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse_options(arguments)
    selected = _select(options.ops)
    if options.list:
        for op in selected:
            print(f"{op.name:26}{op.family}")
        return
    print(f"{'op':26}{'family':13}{'eager ms':>9}{'Rushlight ms':>14}{'speed':>8}")
    measured = {op.name: _measure(op, options) for op in selected}
    if speeds := [speed for speed in measured.values() if speed]:
        print(
            f"The geometric mean is {statistics.geometric_mean(speeds):.2f}, and "
            f"{sum(speed < _TARGET for speed in speeds)} of {len(speeds)} are below {_TARGET}"
        )
    if wrong := [name for name, speed in measured.items() if speed is None]:
        sys.exit(f"error: these differ from eager: {', '.join(wrong)}")


if __name__ == "__main__":
    main()

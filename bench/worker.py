"""What the process of one engine is asked to do."""

import pkgutil
import statistics
import sys
import time

from .case import Array, Case, Facts
from .engines import Engine

_engine: Engine


def load(name: str, case: Case) -> Facts:
    global _engine
    _engine = pkgutil.resolve_name(f"{__package__}.engines.{name}")(case)
    return {
        "note": _engine.note,
        "compile_seconds": _engine.compile_seconds,
        "has_torch": "torch" in sys.modules,
    }


def get_results() -> tuple[list[Array], float]:
    """The results of a call, and its time."""
    start = time.perf_counter()
    results = _engine.call()
    seconds = time.perf_counter() - start
    return _engine.convert(results), seconds


def time_calls(seconds: float) -> float:
    """The median of the calls that start within this time."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        _engine.call()
        times.append(time.perf_counter() - start)
    # The first finds the caches full of another engine's data.
    return statistics.median(times[1:] or times)

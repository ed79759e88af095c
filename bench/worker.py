"""What the process of one engine is asked to do."""

import importlib
import pkgutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .case import Array, Case, Facts, Failure
from .engines import Engine

_engine: Engine


def use_build(build: Path) -> None:
    """Makes the engines that are loaded from now on use the Python package of this build."""
    sys.path.insert(0, str(build / "python"))
    if not Path(importlib.import_module("rushlight").__path__[0]).is_relative_to(build):
        raise Failure(f"{build} has no Python package")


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


def find_median_time(call: Callable[[], object], seconds: float) -> float:
    """The median of the calls that start within this time."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    # The first finds the caches full of another engine's data.
    return statistics.median(times[1:] or times)


def time_calls(seconds: float) -> float:
    return find_median_time(_engine.call, seconds)

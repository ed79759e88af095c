"""What the process of one engine is asked to do."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..case import Array
from ..worker import find_median_time
from .catalog import Inputs

OURS = "rushlight"
# Whether each is told the sizes of its inputs, and may take subnormal numbers for zero.
PEERS = {"onnxruntime": False, "onnxruntime-tuned": True}

_call: Callable[[Inputs], Any]


def _load_ours(path: Path, threads: int) -> Callable[[Inputs], Any]:
    import rushlight

    program = rushlight.load(path, threads=threads)

    def call(inputs: Inputs) -> Any:
        results = program(*inputs.values())
        return results if isinstance(results, tuple) else [results]

    return call


def open_session(path: Path, threads: int, sizes: dict[str, int] | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    if sizes is not None:
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def load(engine: str, path: Path, threads: int, sizes: dict[str, int]) -> float:
    """The time from the file to a program that is ready to run, without that of the imports."""
    global _call
    os.environ["RUSHLIGHT_CACHE_MB"] = "0"
    __import__(engine.partition("-")[0])
    start = time.perf_counter()
    if engine == OURS:
        _call = _load_ours(path, threads)
    else:
        session = open_session(path, threads, sizes if PEERS[engine] else None)
        _call = lambda inputs: session.run(None, inputs)  # noqa: E731
    return time.perf_counter() - start


def get_results(inputs: Inputs) -> list[Array]:
    return list(_call(inputs))


def time_calls(inputs: Inputs, seconds: float) -> float:
    return find_median_time(lambda: _call(inputs), seconds)

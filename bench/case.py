"""A workload's folder in the cache, as the processes that fill it and run it see it."""

import ctypes
import hashlib
import json
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .catalog import Workload

Array = np.ndarray[Any, Any]
# What making an artefact or starting an engine found out. It is kept as JSON.
Facts = dict[str, Any]

_ALIGNMENT = 64


class Failure(Exception):
    """Why an engine gives no result."""


def find_tool(name: str) -> Path:
    default = Path(__file__).resolve().parents[1] / "build/bin/rushlight"
    path = Path(os.environ.get("RUSHLIGHT", default))
    return path if name == "rushlight" else path.with_name(name)


def find_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rushlight/bench"


def find_zentorch() -> Path:
    """The folder of its packages."""
    return find_cache().with_name("zentorch")


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.replace(path)


def forget_peak_memory() -> None:
    """What the suite itself has used so far does not count against an engine."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _align(array: Array) -> Array:
    """As PyTorch aligns its tensors."""
    space = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -space.ctypes.data % _ALIGNMENT
    aligned = space[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    aligned[...] = array
    return aligned


@dataclass(frozen=True)
class Case:
    workload: Workload
    cache: Path
    threads: int
    # In seconds.
    call_limit: float
    compile_limit: float

    @property
    def folder(self) -> Path:
        workload = self.workload
        texts = [path.read_text() for path in workload.texts or ()]
        recipe = json.dumps([workload.builder, workload.arguments, *texts], sort_keys=True)
        name = workload.name.removesuffix(f"_{workload.sample}")
        return self.cache / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"

    def save_arrays(self, name: str, arrays: list[Array]) -> None:
        # NumPy's own format has no bf16.
        with (self.folder / f"{name}.pickle").open("wb") as file:
            pickle.dump(arrays, file)

    def load_arrays(self, name: str) -> list[Array]:
        with (self.folder / f"{name}.pickle").open("rb") as file:
            return [_align(array) for array in pickle.load(file)]

    def load_inputs(self) -> list[Array]:
        return self.load_arrays(f"inputs{self.workload.sample}")

    def load_expected(self) -> list[Array]:
        return self.load_arrays(f"expected{self.workload.sample}")

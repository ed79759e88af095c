"""The figures of all runs so far, as they are kept in results.json."""

import json
import os
import platform
import re
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from .artefacts import get_version
from .case import write_whole
from .catalog import FROZEN, PEERS, UNFROZEN, Workload

_PACKAGES = [
    "torch",
    "transformers",
    "torchao",
    "zentorch",
    "onnxruntime",
    "openvino",
    "nncf",
    "iree-base-compiler",
]


@dataclass
class Result:
    """One engine on one workload. With a failure, it has no times."""

    # Only results of the same run were timed together.
    run: str
    failure: str = ""
    note: str = ""
    has_torch: bool = False
    # How far it is from the reference, by runner.measure_error or runner.measure_distance.
    error: float | None = None
    # For each round: the median of its calls, and the machine's limit in FLOPs or bytes a second.
    seconds: list[float] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)
    # In the unit of the limit.
    work: float = 0
    compile_seconds: float | None = None
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.seconds) < 2:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.seconds, method="inclusive")
        return low, high

    @property
    def share(self) -> float:
        return self.work / self.median / statistics.median(self.limits)


# By engine.
Row = dict[str, Result]


def get_timed(row: Row, engine: str) -> Result | None:
    return row[engine] if engine in row and row[engine].seconds else None


def get_own_engine(workload: Workload) -> str:
    """The way to run Rushlight that the targets are about."""
    return UNFROZEN if workload.is_training else FROZEN


def find_best_peer(row: Row) -> str | None:
    peers = [engine for engine in PEERS if get_timed(row, engine)]
    return min(peers, key=lambda engine: row[engine].median, default=None)


def count_cores() -> int:
    return min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))


def name_cpu() -> str:
    names: list[str] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


def describe_setup(threads: int, is_tiny: bool) -> dict[str, Any]:
    setup = {"cpu": name_cpu(), "threads": threads, "tiny": is_tiny}
    return setup | {package: get_version(package) for package in _PACKAGES}


def _read_rows(rows: dict[str, Any]) -> dict[str, Row]:
    return {
        name: {engine: Result(**fields) for engine, fields in row.items()}
        for name, row in rows.items()
    }


@dataclass
class Results:
    setup: dict[str, Any]
    workloads: dict[str, Row] = field(default_factory=dict)
    ops: dict[str, Row] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        data = json.loads(path.read_text())
        return cls(data["setup"], _read_rows(data["workloads"]), _read_rows(data.get("ops", {})))

    def save(self, path: Path) -> None:
        write_whole(path, json.dumps(asdict(self), indent=1) + "\n")

"""How tests use the stand-ins for NVIDIA's driver and cuBLAS. See test/gpu/README.md."""

import contextlib
import ctypes
import functools
import json
import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("RUSHLIGHT_BUILD", Path(__file__).resolve().parents[3] / "build"))
FOLDER = BUILD / "lib/gpu-sim"
DRIVER = FOLDER / "libcuda.so.1"
CUBLAS = FOLDER / "libcublas.so.12"

needs_simulator = pytest.mark.skipif(not DRIVER.exists(), reason="the simulator was not built")

EVENTS = [
    *("direct_launches", "graph_launches", "graph_instantiations", "node_updates", "gemms"),
    *("synchronizations", "module_loads", "allocations", "live_bytes", "fills"),
    *("copies_to_device", "copies_to_host", "copies_on_device"),
    *("bytes_to_device", "bytes_to_host", "bytes_on_device"),
]
KERNEL_COUNTS = [
    *("launches", "blocks", "instructions", "barriers", "matrix_instructions", "async_copies"),
    *("local_requests", "shared_requests", "bank_conflicts"),
    *("load_requests", "load_sectors", "load_bytes"),
    *("store_requests", "store_sectors", "store_bytes"),
]


@dataclass
class KernelCounters:
    """Each of KERNEL_COUNTS is an attribute. They count only work that has been waited for."""

    counts: Counter = field(default_factory=lambda: Counter(dict.fromkeys(KERNEL_COUNTS, 0)))
    conflicts_by_line: Counter = field(default_factory=Counter)
    unused_bytes_by_line: Counter = field(default_factory=Counter)

    def __getattr__(self, name):
        if name == "counts" or name not in self.counts:
            raise AttributeError(name)
        return self.counts[name]

    @property
    def sector_use(self):
        """The share that requests used of the 32-byte sectors that they touched."""
        return (self.load_bytes + self.store_bytes) / (self.load_sectors + self.store_sectors) / 32

    def add_kernel(self, record):
        self.counts.update(record["counts"])
        for name in ("conflicts_by_line", "unused_bytes_by_line"):
            getattr(self, name).update({int(line): count for line, count in record[name].items()})


class Counters(KernelCounters):
    """The totals, with each of EVENTS too. `kernels` and `calls` go by entry and by function."""

    def __init__(self, records):
        super().__init__()
        self.counts.update(dict.fromkeys(EVENTS, 0))
        self.calls = Counter()
        kernels = defaultdict(KernelCounters)
        for record in records:
            self.counts.update(record["events"])
            self.calls.update(record["calls"])
            for name, kernel in record["kernels"].items():
                self.add_kernel(kernel)
                kernels[name].add_kernel(kernel)
        self.kernels = dict(kernels)


def environment(**settings):
    """For a child process. Each setting, as in `gpus=2`, becomes a variable, as in GPU_SIM_GPUS.

    They are gpus, arch, memory, driver, seed, and counters, which is a file for `read_counters`.
    """
    assert settings.keys() <= {"gpus", "arch", "memory", "driver", "seed", "counters"}
    variables = {f"GPU_SIM_{name.upper()}": str(value) for name, value in settings.items()}
    folders = filter(None, [str(FOLDER), os.environ.get("LD_LIBRARY_PATH")])
    return {**os.environ, **variables, "LD_LIBRARY_PATH": ":".join(folders)}


@functools.cache
def load():
    """Makes the stand-ins what this process finds by their names, and returns the driver.

    That lasts, so a test of a machine without a driver needs a child process. Children inherit
    nothing of it.
    """
    if not DRIVER.exists():
        pytest.skip("the simulator was not built")
    if torch := sys.modules.get("torch"):
        # On a machine with a GPU, this loads the real driver while that is still possible.
        torch.cuda.is_available()
    driver = ctypes.CDLL(str(DRIVER))
    if not hasattr(ctypes.CDLL(DRIVER.name), "gpuSimReadCounters"):
        pytest.skip("this process has loaded the real driver")
    ctypes.CDLL(str(CUBLAS))
    driver.gpuSimReadCounters.restype = driver.gpuSimTakeRefusals.restype = ctypes.c_char_p
    return driver


def read_counters(file=None):
    """Those of this process, or the sum of those that children have left in the file."""
    lines = Path(file).read_text().splitlines() if file else [load().gpuSimReadCounters()]
    return Counters(map(json.loads, lines))


def reset_counters():
    load().gpuSimResetCounters()


def take_refusals():
    """The messages since the last call. It makes a context whose work has failed usable again."""
    return load().gpuSimTakeRefusals().decode()


@contextlib.contextmanager
def running():
    """Starts from no counts, and fails if anything is refused, even if its caller ignored that."""
    take_refusals()
    reset_counters()
    try:
        yield
    finally:
        refusals = take_refusals()
    assert not refusals, refusals


@pytest.fixture(autouse=True)
def on_simulator():
    """A module that imports this has each of its tests in `running`."""
    with running():
        yield

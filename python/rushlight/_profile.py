"""Where the time of a call goes, as rows and as text."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ._tables import MOST_ROWS, Op, format_place, format_table


@dataclass(frozen=True)
class LaunchTime:
    """One use of a kernel. The figures are for a call, so they cover all trips of a loop.

    Attributes:
        kernel: Its name, which is the same in `torch.profiler`, `perf` and gdb.
        graph: Under `torch.compile`, the graph that it is in, counted from 0 as they first run.
        ms: Its time in milliseconds.
        count: How often it runs.
        flops: Its floating-point operations.
        bytes: What it reads and writes.
        extents: The parallel axes, and then those that are reduced, such as `128x768 by 3072`.
        op: The op that it is charged to: its matmul or convolution, or else its last.
        ops: All that it computes.
    """

    kernel: str
    graph: int
    ms: float
    count: float
    flops: float
    bytes: float
    extents: str
    op: Op
    ops: tuple[Op, ...]


@dataclass(frozen=True)
class KernelTime:
    """A kernel, which equal layers share.

    Attributes:
        name: Such as `rushlight.matmul3`. Each `graph` counts its kernels from 0.
        graph: As for its launches.
        ms: The time of all its launches, in milliseconds.
        launches: Its uses, the slowest first.
    """

    name: str
    graph: int
    ms: float
    launches: tuple[LaunchTime, ...]


@dataclass(frozen=True)
class ModuleTime:
    """A module of the model.

    Attributes:
        name: As in `named_modules()`. It is empty for the model itself.
        ms: Its time in milliseconds, with that of the modules inside it.
        own_ms: The same without them.
        file: The file that calls the op of its slowest launch.
        line: The line in that file.
        launches: All that count towards `ms`, the slowest first.
    """

    name: str
    ms: float
    own_ms: float
    file: str
    line: int
    launches: tuple[LaunchTime, ...]


_Row = TypeVar("_Row", LaunchTime, KernelTime, ModuleTime)


def _sort(rows: Iterable[_Row]) -> list[_Row]:
    return sorted(rows, key=lambda row: -row.ms)


def _add_times(launches: Iterable[LaunchTime]) -> float:
    return sum(launch.ms for launch in launches)


def _group_by_kernel(launches: Sequence[LaunchTime]) -> list[KernelTime]:
    groups = collections.defaultdict(list)
    for launch in _sort(launches):
        groups[launch.kernel, launch.graph].append(launch)
    return _sort(KernelTime(*key, _add_times(own), tuple(own)) for key, own in groups.items())


def _group_by_module(launches: Sequence[LaunchTime]) -> list[ModuleTime]:
    groups = collections.defaultdict(list)
    for launch in _sort(launches):
        path = launch.op.module.split(".") if launch.op.module else []
        for depth in range(len(path) + 1):
            groups[".".join(path[:depth])].append(launch)
    return _sort(
        ModuleTime(
            name,
            _add_times(inside),
            _add_times(launch for launch in inside if launch.op.module == name),
            inside[0].op.file,
            inside[0].op.line,
            tuple(inside),
        )
        for name, inside in groups.items()
    )


def _find_layers(modules: Sequence[ModuleTime]) -> list[ModuleTime]:
    def is_outermost_item(name: str) -> bool:
        *outer, last = name.split(".")
        return last.isdigit() and not any(map(str.isdigit, outer))

    items = [module for module in modules if is_outermost_item(module.name)]
    return items or [module for module in modules if module.name and "." not in module.name]


def _format_rate(amounts: Iterable[float], ms: float) -> str:
    return f"{sum(amounts) / ms / 1e6:.1f}" if ms else ""


class Profile:
    """Where the time of a call goes. It prints as tables.

    Each launch has its median over the runs, as has `outside_ms`. All other times are their sums.

    Attributes:
        ms: The time of the whole call, in milliseconds.
        outside_ms: The part that is in no kernel, such as Python's and PyTorch's own.
        runs: How many calls were timed.
        layers: The outermost numbered modules, such as `encoder.layer.3`, the slowest first. If
            there are none, the model's children.
        modules: All modules that have a launch, by name, the slowest first.
        kernels: The slowest first.
        launches: In the order in which they first ran.
    """

    def __init__(self, outside_ms: float, runs: int, launches: list[LaunchTime]) -> None:
        modules = _group_by_module(launches)
        self.outside_ms, self.runs, self.launches = outside_ms, runs, launches
        self.ms = outside_ms + _add_times(launches)
        self.layers = _find_layers(modules)
        self.modules = {module.name: module for module in modules}
        self.kernels = _group_by_kernel(launches)

    def _format_time(self, ms: float) -> list[str]:
        return [f"{ms:.3f}", f"{ms / self.ms:.1%}"]

    def _format_layers(self, rows: int | None) -> str:
        cells = []
        for layer in self.layers:
            op = layer.launches[0].op
            slowest = [op.name, op.module, format_place(op.file, op.line)]
            cells.append([layer.name, *self._format_time(layer.ms), *slowest])
        headings = ["layer", ">ms", ">share", "slowest op", "module", "source"]
        return format_table("By layer", headings, cells, rows)

    def _format_modules(self, rows: int | None) -> str:
        cells = []
        for module in sorted(self.modules.values(), key=lambda each: -each.own_ms):
            own = (launch.op for launch in module.launches if launch.op.module == module.name)
            if op := next(own, None):
                slowest = [op.name, format_place(op.file, op.line)]
                name = module.name or "(the model)"
                cells.append([name, *self._format_time(module.own_ms), *slowest])
        headings = ["module", ">ms", ">share", "slowest op", "source"]
        return format_table("By module, without those inside it", headings, cells, rows)

    def _format_kernels(self, rows: int | None) -> str:
        has_graphs = any(kernel.graph for kernel in self.kernels)
        cells = []
        for kernel in self.kernels:
            slowest = kernel.launches[0]
            cells.append(
                [
                    f"{kernel.name} (graph {kernel.graph})" if has_graphs else kernel.name,
                    f"{sum(launch.count for launch in kernel.launches):.0f}",
                    *self._format_time(kernel.ms),
                    _format_rate((launch.flops for launch in kernel.launches), kernel.ms),
                    _format_rate((launch.bytes for launch in kernel.launches), kernel.ms),
                    slowest.extents,
                    slowest.op.module,
                    format_place(slowest.op.file, slowest.op.line),
                ]
            )
        figures = [">launches", ">ms", ">share", ">GFLOP/s", ">GB/s"]
        headings = ["kernel", *figures, "extents", "slowest in", "source"]
        return format_table("By kernel", headings, cells, rows)

    def format(self, rows: int | None = MOST_ROWS) -> str:
        """The tables, with so many `rows` each, or all for None."""
        runs = "1 run" if self.runs == 1 else f"medians of {self.runs} runs"
        text = f"A call takes {self.ms:.3f} ms, {self.outside_ms:.3f} outside kernels ({runs})\n"
        if len(self.modules) > 1:
            text += self._format_layers(rows) + self._format_modules(rows)
        return (text + self._format_kernels(rows)).rstrip()

    def __repr__(self) -> str:
        return self.format()

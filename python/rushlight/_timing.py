"""Times the launches of calls, and finds the ops behind them."""

import collections
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._code import Code
from ._errors import Error
from ._origins import Origin
from ._profile import LaunchTime, Profile
from ._tables import Op

if TYPE_CHECKING:
    from ._compiler import LaunchDescription


class _Site:
    """What the runs have shown of one launch in the plan."""

    def __init__(self, runs: int) -> None:
        self.ms_by_run = [0.0] * runs
        # How often it has had each set of integers, which decide its work.
        self.counts: collections.Counter[tuple[int, ...]] = collections.Counter()

    def summarize(self, kernel: str, graph: int, description: "LaunchDescription") -> LaunchTime:
        runs = len(self.ms_by_run)
        works = [(count, *description.measure(each)) for each, count in self.counts.items()]
        return LaunchTime(
            kernel,
            graph,
            ms=statistics.median(self.ms_by_run),
            count=self.counts.total() / runs,
            flops=sum(count * flops for count, flops, _, _ in works) / runs,
            bytes=sum(count * traffic for count, _, traffic, _ in works) / runs,
            extents=works[0][3] + (", ..." if len({work[3] for work in works}) > 1 else ""),
            op=Op(*description.main_op),
            ops=tuple(Op(*op) for op in description.ops),
        )


def _describe(origin: Origin, kernels: list[str]) -> list["LaunchDescription"]:
    """A plan does not say which ops its launches compute, but the same build again does."""
    session, instruments = origin.build(describes_launches=True)
    if session.list_kernels(session.choose_function(origin.function)) != kernels:
        raise Error(
            f"the code of '{origin.function}' is not what its source compiles to, as another "
            "release or machine has made it; use the program's own profile method",
            "unsupported",
        )
    return instruments.list_launches(origin.function)


def _require_runs(runs: object) -> None:
    if not isinstance(runs, int) or isinstance(runs, bool) or runs < 1:
        raise Error(f"runs must be an int of at least 1, not {runs!r}", "usage")


def _time(
    prepare: Callable[[], Callable[[], object]],
    runs: int,
    describe: Callable[[Origin, list[str]], list["LaunchDescription"]],
) -> Profile:
    """`prepare` gives each call, and is not timed."""
    prepare()()  # The first call compiles, and fills caches.
    outside_times = []
    kernels: dict[Origin, list[str]] = {}
    sites: dict[tuple[Origin, int], _Site] = collections.defaultdict(lambda: _Site(runs))
    for run in range(runs):
        ms, calls = _native.record_calls(prepare())
        outside_times.append(ms - sum(launch[1] for *_, launches in calls for launch in launches))
        for origin, names, _, launches in calls:
            kernels[origin] = names
            for number, launch_ms, integers in launches:
                site = sites[origin, number]
                site.ms_by_run[run] += launch_ms
                site.counts[integers] += 1
    if not kernels:
        raise Error("the call has run no code of Rushlight's on this thread", "usage")
    graphs = {origin: number for number, origin in enumerate(kernels)}
    described = {origin: describe(origin, names) for origin, names in kernels.items()}
    rows = [
        site.summarize(kernels[origin][number], graphs[origin], described[origin][number])
        for (origin, number), site in sites.items()
    ]
    return Profile(statistics.median(outside_times), runs, rows)


def profile_calls(work: Callable[[], object], runs: int) -> Profile:
    """Times whatever code `work` runs."""
    _require_runs(runs)
    return _time(lambda: work, runs, _describe)


def _copy(array: Any) -> Any:
    if isinstance(array, _native.DeviceArray):
        return array.copy()
    if hasattr(array, "clone"):
        return array.detach().clone()
    import numpy as np

    is_foreign = hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)
    # What is no array is left for the call to refuse.
    array = np.from_dlpack(array) if is_foreign else array
    return array.copy() if isinstance(array, np.ndarray) else array


def profile_code(code: Code, args: Sequence[Any], kwargs: Mapping[str, Any], runs: int) -> Profile:
    """Times a copy of the code, which changes neither the program's state nor the inputs."""
    _require_runs(runs)
    if code.session.is_split:
        raise Error(
            "a program that is split among ranks needs 'rushlight bench --profile'", "unsupported"
        )
    inputs = code.interface.flatten_call(args, kwargs)
    threads, name = code.origin.flags.get("threads"), code.origin.function
    unchecked = Origin(code.origin.open_source, name, {"threads": threads})
    session, instruments = unchecked.build(describes_launches=True)
    names, number = [spec.name for spec in code.inputs], session.choose_function(name)
    caller = _native.Caller(session.load(threads), number, names, False, (), (), unchecked)

    def prepare() -> Callable[[], object]:
        pairs = zip(code.inputs, inputs, strict=True)
        return functools.partial(caller, *(_copy(x) if spec.is_written else x for spec, x in pairs))

    return _time(prepare, runs, lambda _, __: instruments.list_launches(name))

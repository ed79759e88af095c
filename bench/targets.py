"""Decides each of the project's speed targets from the results."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .catalog import FROZEN, ONE_THREAD, UNFROZEN, Workload
from .results import Result, Results, find_best_peer, get_own_engine, get_timed

_MEAN_SPEEDUP = 1.15
_THREAD_EFFICIENCY = 1.85 / 2


@dataclass
class Figure:
    subject: str
    # None if Rushlight gave no result. More is better.
    value: float | None
    goal: float
    # It compares results that were not timed together.
    is_mixed: bool = False

    @property
    def is_met(self) -> bool:
        return self.value is not None and self.value >= self.goal


@dataclass
class Target:
    text: str
    figures: list[Figure] = field(default_factory=list)
    is_share: bool = False

    def compare(
        self,
        subject: str,
        ours: Result | None,
        theirs: Result | None,
        cost: Callable[[Result], float | None],
        goal: float,
    ) -> None:
        """Adds how many times our cost theirs is, if we were run and they gave a result."""
        if ours and theirs and (other := theirs.seconds and cost(theirs)):
            own = ours.seconds and cost(ours)
            ratio = other / own if own else None
            self.figures.append(Figure(subject, ratio, goal, ours.run != theirs.run))


def _get_time(result: Result) -> float:
    return result.median


def _get_compile_time(result: Result) -> float | None:
    return result.compile_seconds


def _get_memory(result: Result) -> float:
    return result.peak_bytes


def _decide_speed(workloads: list[Workload], results: Results) -> Iterator[Target]:
    kinds = {"models": "model", "quantized": "quantised model", "matmul": "matmul"}
    for group, kind in kinds.items():
        target = Target(f"No {kind} is slower than on its best peer")
        members = [workload for workload in workloads if workload.group == group]
        for workload in members:
            row = results.workloads.get(workload.name, {})
            if peer := find_best_peer(row):
                ours = row.get(get_own_engine(workload))
                target.compare(workload.title, ours, row[peer], _get_time, 1)
        yield target
        if group == "models" and target.figures:
            values = [figure.value for figure in target.figures if figure.value]
            is_whole = len(values) == len(target.figures)
            mean = Figure(
                f"{len(target.figures)} of {len(members)} models",
                statistics.geometric_mean(values) if is_whole else None,
                _MEAN_SPEEDUP,
                any(figure.is_mixed for figure in target.figures),
            )
            yield Target(f"The geometric mean is {_MEAN_SPEEDUP} times the best peer's", [mean])


def _decide_shares(workloads: list[Workload], results: Results) -> Iterator[Target]:
    targets: dict[str, Target] = {}
    for workload in workloads:
        ours = results.workloads.get(workload.name, {}).get(get_own_engine(workload))
        if workload.goal and ours:
            if workload.limit == "memory":
                text = f"Decode reaches {workload.goal:.0%} of the bandwidth"
            else:
                kind = "Large matmuls" if workload.group == "matmul" else "Transformers"
                text = f"{kind} reach {workload.goal:.0%} of the peak"
            figure = Figure(workload.title, ours.share if ours.seconds else None, workload.goal)
            targets.setdefault(text, Target(text, is_share=True)).figures.append(figure)
    yield from targets.values()


def _decide_costs(workloads: list[Workload], results: Results) -> Iterator[Target]:
    count = results.setup["threads"]
    speedup = _THREAD_EFFICIENCY * count
    threads = Target(f"{count} threads are {speedup:.3g} times as fast as one")
    iree = Target("`rushlight compile` is 10 times as fast as `iree-compile`")
    inductor = Target("`rushlight compile` is 5 times as fast as Inductor's first call")
    first_call = Target("The first call under `torch.compile` is 5 times as fast as Inductor's")
    memory = Target("Peak memory is no higher than ONNX Runtime's")
    for workload in workloads:
        get, title = results.workloads.get(workload.name, {}).get, workload.title
        if count > 1:
            threads.compare(title, get(FROZEN), get(ONE_THREAD), _get_time, speedup)
        if workload.group == "matmul":
            continue
        first_call.compare(title, get(UNFROZEN), get("inductor"), _get_compile_time, 5)
        iree.compare(title, get(FROZEN), get("iree"), _get_compile_time, 10)
        inductor.compare(title, get(FROZEN), get("inductor"), _get_compile_time, 5)
        memory.compare(title, get(FROZEN), get("onnxruntime"), _get_memory, 1)
    yield from (threads, iree, inductor, first_call, memory)


def _decide_scaling(workloads: list[Workload], results: Results) -> Iterator[Target]:
    time = Target("The time per FLOP does not grow with ten times the batch or the layers")
    memory = Target("The memory per FLOP does not grow with ten times the batch or the layers")
    for workload in workloads:
        large = results.workloads.get(workload.name, {}).get(FROZEN)
        small = get_timed(results.workloads.get(workload.base or "", {}), FROZEN)
        time.compare(workload.title, large, small, lambda each: each.median / each.work, 1)
        memory.compare(workload.title, large, small, lambda each: each.peak_bytes / each.work, 1)
    yield from (time, memory)


def decide(workloads: list[Workload], results: Results) -> list[Target]:
    """A target that the results say nothing about has no figures."""
    parts = _decide_speed, _decide_shares, _decide_costs, _decide_scaling
    return [target for part in parts for target in part(workloads, results)]

"""Decides each of the project's speed targets from the results."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .catalog import FROZEN, ONE_THREAD, UNFROZEN, Group, Workload
from .results import Result, Results, find_best_peer, get_own_engine, get_timed

_MEAN_SPEEDUP, _INT8_SPEEDUP, _TRAINING_SPEEDUP, _OP_SPEED = 1.3, 1.1, 1.1, 0.95
# How many times as long a program with symbolic sizes may take to run, and to compile.
_SYMBOLIC_TIME, _SYMBOLIC_COMPILE_TIME = 1.15, 1.5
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


def _get_distance(result: Result) -> float | None:
    return result.error


def _race_best_peers(
    text: str,
    workloads: list[Workload],
    results: Results,
    goal: float = 1,
    cost: Callable[[Result], float | None] = _get_time,
) -> Target:
    target = Target(text)
    for workload in workloads:
        row = results.workloads.get(workload.name, {})
        if peer := find_best_peer(row):
            target.compare(workload.title, row.get(get_own_engine(workload)), row[peer], cost, goal)
    return target


def _decide_mean(models: Target, count: int) -> Target:
    target = Target(f"The geometric mean is {_MEAN_SPEEDUP} times the best peer's")
    if figures := models.figures:
        values = [figure.value for figure in figures if figure.value]
        mean = statistics.geometric_mean(values) if len(values) == len(figures) else None
        is_mixed = any(figure.is_mixed for figure in figures)
        target.figures = [
            Figure(f"{len(figures)} of {count} models", mean, _MEAN_SPEEDUP, is_mixed)
        ]
    return target


def _decide_speed(workloads: list[Workload], results: Results) -> Iterator[Target]:
    def select(*groups: Group) -> list[Workload]:
        return [workload for workload in workloads if workload.group in groups]

    text = "No f32 model is slower than on its best peer"
    yield (models := _race_best_peers(text, select("models"), results))
    yield _decide_mean(models, len(select("models")))
    text = f"Each int8 model is {_INT8_SPEEDUP} times as fast as on its best peer"
    yield _race_best_peers(text, select("int8"), results, _INT8_SPEEDUP)
    text = "Each int8 model is as close to the f32 result as on that peer"
    yield _race_best_peers(text, select("int8"), results, cost=_get_distance)
    text = f"Each training step is {_TRAINING_SPEEDUP} times as fast as on its best peer"
    yield _race_best_peers(text, select("training"), results, _TRAINING_SPEEDUP)
    text = "No model with narrow weights is slower than on its best peer"
    yield _race_best_peers(text, select("half", "quantized"), results)
    yield _race_best_peers("No matmul is slower than on its best peer", select("matmul"), results)


def _decide_against_eager(workloads: list[Workload], results: Results) -> Iterator[Target]:
    bf16 = Target("A model in bf16 is faster than in eager PyTorch")
    for workload in workloads:
        if workload.narrowing == "bf16":
            get = results.workloads.get(workload.name, {}).get
            bf16.compare(workload.title, get(FROZEN), get("eager"), _get_time, 1)
    ops = Target(f"No single op is below {_OP_SPEED} of eager's speed")
    for name, row in results.ops.items():
        speed = None if row[FROZEN].failure else row["eager"].median / row[FROZEN].median
        ops.figures.append(Figure(name, speed, _OP_SPEED))
    yield from (bf16, ops)


def _decide_sizes(workloads: list[Workload], results: Results) -> Iterator[Target]:
    time = Target(f"Symbolic sizes take at most {_SYMBOLIC_TIME} times as long as static ones")
    compiling = Target(f"They take at most {_SYMBOLIC_COMPILE_TIME} times as long to compile")
    for workload in workloads:
        if workload.group != "sizes" or not workload.base:
            continue
        symbolic, static = (results.workloads.get(n, {}) for n in (workload.name, workload.base))
        for engine, ours in symbolic.items():
            subject = workload.title + ", live weights" * (engine == UNFROZEN)
            time.compare(subject, ours, static.get(engine), _get_time, 1 / _SYMBOLIC_TIME)
        pair = symbolic.get(FROZEN), static.get(FROZEN)
        compiling.compare(workload.title, *pair, _get_compile_time, 1 / _SYMBOLIC_COMPILE_TIME)
    yield from (time, compiling)


def _decide_shares(workloads: list[Workload], results: Results) -> Iterator[Target]:
    targets: dict[str, Target] = {}
    for workload in workloads:
        ours = results.workloads.get(workload.name, {}).get(get_own_engine(workload))
        if workload.goal and ours:
            if workload.limit == "memory":
                text = f"Decode reaches {workload.goal:.0%} of the bandwidth"
            elif workload.limit == "integer":
                text = f"Large int8 matmuls reach {workload.goal:.0%} of the integer peak"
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
        row, title = results.workloads.get(workload.name, {}), workload.title
        get = row.get
        if count > 1:
            threads.compare(title, get(FROZEN), get(ONE_THREAD), _get_time, speedup)
        if workload.group == "matmul":
            continue
        first_call.compare(title, get(UNFROZEN), get("inductor"), _get_compile_time, 5)
        iree.compare(title, get(FROZEN), get("iree"), _get_compile_time, 10)
        inductor.compare(title, get(FROZEN), get("inductor"), _get_compile_time, 5)
        runs = [each for name, each in row.items() if "onnxruntime" in name and each.seconds]
        memory.compare(title, get(FROZEN), min(runs, key=_get_memory, default=None), _get_memory, 1)
    yield from (threads, iree, inductor, first_call, memory)


def _decide_scaling(workloads: list[Workload], results: Results) -> Iterator[Target]:
    time = Target("The time per FLOP does not grow with ten times the batch or the layers")
    memory = Target("The memory per FLOP does not grow with ten times the batch or the layers")
    for workload in (each for each in workloads if each.group == "scaling"):
        large = results.workloads.get(workload.name, {}).get(FROZEN)
        small = get_timed(results.workloads.get(workload.base or "", {}), FROZEN)
        time.compare(workload.title, large, small, lambda each: each.median / each.work, 1)
        memory.compare(workload.title, large, small, lambda each: each.peak_bytes / each.work, 1)
    yield from (time, memory)


def decide(workloads: list[Workload], results: Results) -> list[Target]:
    """A target that the results say nothing about has no figures."""
    parts = [_decide_speed, _decide_against_eager, _decide_sizes]
    parts += [_decide_shares, _decide_costs, _decide_scaling]
    return [target for part in parts for target in part(workloads, results)]

"""Writes the results as Markdown."""

import statistics
from collections.abc import Iterable, Iterator
from itertools import starmap

from . import targets
from .catalog import ENGINES, FROZEN, ONE_THREAD, Workload
from .results import Result, Results, Row, find_best_peer, get_own_engine, get_timed

_SECTIONS = {
    "Models in f32": ("models",),
    "Training": ("training",),
    "Narrow weights": ("half", "quantized"),
    "Int8": ("int8",),
    "Matmuls": ("matmul",),
    "Symbolic sizes": ("sizes",),
    "Scaling": ("scaling",),
}


def spell_table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def spell_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _spell_time(result: Result) -> str:
    low, high = result.quartiles
    spread = f"±{(high - low) / 2 / result.median:.0%}" if len(result.seconds) > 1 else "(once)"
    return f"{spell_number(1000 * result.median)} {spread}"


def _spell_distance(result: Result | None) -> str:
    return "" if not result or result.error is None else f"{result.error:.1%}"


def _spell_figure(figure: targets.Figure, is_share: bool) -> str:
    if figure.value is None:
        return f"{figure.subject}: no result"
    text = f"{figure.subject}: " + (f"{figure.value:.0%}" if is_share else f"{figure.value:.2f}x")
    if not figure.is_met:
        text += f", {1 - figure.value / figure.goal:.1%} short"
    return text + " (from different runs)" * figure.is_mixed


def _spell_target(target: targets.Target) -> list[str]:
    if not target.figures:
        return [target.text, "not measured", ""]
    if missed := [figure for figure in target.figures if not figure.is_met]:
        details = "; ".join(_spell_figure(figure, target.is_share) for figure in missed)
        return [target.text, f"**missed** on {len(missed)} of {len(target.figures)}", details]
    closest = min(target.figures, key=lambda figure: figure.value or 0)
    count, details = len(target.figures), _spell_figure(closest, target.is_share)
    return [target.text, f"met on {count} of {count}", "The closest is " * (count > 1) + details]


def _spell_summary(workload: Workload, row: Row) -> list[str]:
    ours, peer = get_timed(row, get_own_engine(workload)), find_best_peer(row)
    if not ours:
        return ["", ""]
    share = f"{ours.share:.0%}" + " of bandwidth" * (workload.limit == "memory")
    if not peer:
        return ["", share]
    mixed = " (from different runs)" * (ours.run != row[peer].run)
    return [f"{row[peer].median / ours.median:.2f}x{mixed}", share]


def _spell_section(rows: list[tuple[Workload, Row]]) -> Iterator[str]:
    engines = [engine for engine in ENGINES if any(engine in row for _, row in rows)]
    remarks: dict[str, int] = {}

    def mark(engine: str, remark: str) -> str:
        return f"[{remarks.setdefault(f'{engine}: {remark}', len(remarks) + 1)}]"

    def spell_time(engine: str, result: Result | None) -> str:
        if not result:
            return ""
        if result.failure:
            return f"none {mark(engine, result.failure)}"
        return _spell_time(result) + (f" {mark(engine, result.note)}" if result.note else "")

    def spell_costs(engine: str, result: Result | None) -> str:
        if not result:
            return ""
        share = "-" if engine == ONE_THREAD else f"{result.share:.0%}"
        seconds = result.compile_seconds
        compiling = "-" if seconds is None else f"{spell_number(seconds)} s"
        return f"{share}, {compiling}, {result.peak_bytes / 1e6:,.0f} MB"

    yield "Milliseconds a call: the median of the rounds, with half their interquartile range."
    yield spell_table(
        ["Workload", *engines, "Over the best peer", "Share of the limit"],
        (
            [w.title, *(spell_time(e, row.get(e)) for e in engines), *_spell_summary(w, row)]
            for w, row in rows
        ),
    )
    if remarks:
        yield "\n".join(f"{number}. {remark}" for remark, number in remarks.items())
    yield "The share of the limit, the time to compile, and the peak memory:"
    yield spell_table(
        ["Workload", *engines],
        ([w.title, *(spell_costs(e, get_timed(row, e)) for e in engines)] for w, row in rows),
    )
    if int8 := [(w, row) for w, row in rows if w.narrowing == "int8"]:
        yield "The distance from the result in f32, as a share of that result's Euclidean norm:"
        yield spell_table(
            ["Workload", *engines],
            ([w.title, *(_spell_distance(row.get(e)) for e in engines)] for w, row in int8),
        )


def _spell_op(name: str, row: Row) -> list[str]:
    if failure := row[FROZEN].failure:
        return [name, f"none: {failure}", "", ""]
    own, eager = row[FROZEN].median, row["eager"].median
    return [name, spell_number(1000 * own), spell_number(1000 * eager), f"{eager / own:.2f}x"]


def _spell_limits(rows: list[tuple[Workload, Row]]) -> Iterator[str]:
    names = {
        "compute": ("multiply-add peak", "GFLOP/s"),
        "integer": ("int8 peak", "GOP/s"),
        "memory": ("memory bandwidth", "GB/s"),
    }
    for kind, (name, unit) in names.items():
        results = [result for w, row in rows if w.limit == kind for result in row.values()]
        if values := sorted(limit / 1e9 for result in results for limit in result.limits):
            low, middle, high = map(
                spell_number, (values[0], statistics.median(values), values[-1])
            )
            yield f"The {name} was {middle} {unit}, ranging from {low} to {high}."


def spell(workloads: list[Workload], results: Results) -> str:
    rows = [(w, results.workloads[w.name]) for w in workloads if w.name in results.workloads]
    setup = dict(results.setup)
    machine = f"{setup.pop('cpu')}, {setup.pop('threads')} threads"
    warning = "These are tiny models, whose times mean nothing. " * setup.pop("tiny")
    versions = ", ".join(f"{package} {version}" for package, version in setup.items() if version)
    parts = ["# Benchmark results", f"{warning}{machine}; {versions}."]
    parts += ["\n".join(_spell_limits(rows)), "![Speed beside the best peer](results.svg)"]
    for heading, groups in _SECTIONS.items():
        if members := [(w, row) for w, row in rows if w.group in groups]:
            parts += [f"## {heading}", *_spell_section(members)]
    if results.ops:
        header = ["Op", f"{FROZEN}, ms", "eager, ms", "Over eager"]
        parts += ["## Single ops", spell_table(header, starmap(_spell_op, results.ops.items()))]
    verdicts = map(_spell_target, targets.decide(workloads, results))
    parts += ["## Targets", "A ratio is the other's cost over Rushlight's, so more is better."]
    return "\n\n".join([*parts, spell_table(["Target", "Verdict", "Figures"], verdicts)]) + "\n"

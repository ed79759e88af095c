"""Draws each engine's speed beside that of the workload's best peer."""

import io

import matplotlib
from matplotlib.figure import Figure

from .catalog import ENGINES, ONE_THREAD, Workload
from .results import Results, find_best_peer, get_timed

_MARKERS = "Dd.osX^<vP^><"


def draw(workloads: list[Workload], results: Results) -> str:
    """Gives SVG."""
    rows = [
        (workload.title, row, row[peer].median)
        for workload in workloads
        if (peer := find_best_peer(row := results.workloads.get(workload.name, {})))
    ]
    figure = Figure(figsize=(9, 1.5 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for number, engine in enumerate(ENGINES):
        label, offset = engine, 0.07 * (number - len(ENGINES) / 2)
        for line, (_, row, best) in enumerate(rows):
            if engine != ONE_THREAD and (result := get_timed(row, engine)):
                y, color = line + offset, matplotlib.colormaps["tab20"](2 * number % 19)
                low, high = result.quartiles
                axes.hlines(y, best / high, best / low, color=color)
                axes.plot(best / result.median, y, _MARKERS[number], color=color, label=label)
                label = ""
    for line in range(0, len(rows), 2):
        axes.axhspan(line - 0.5, line + 0.5, color="0.94", zorder=0)
    axes.axvline(1, color="0.3", linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(rows)), [title for title, _, _ in rows])
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.2g}x")
    axes.set_xlabel("Speed over that of the best peer, with quartiles")
    if rows:
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return spell_svg(figure)


def spell_svg(figure: Figure) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rushlight"}):
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()

"""Draws Rushlight's speed over llama.cpp's, for each file."""

from matplotlib.figure import Figure

from ..chart import spell_svg
from .race import Race
from .report import find_speedups

_PHASES = "Reading a prompt", "Decoding after it"


def draw(races: list[Race], lengths: list[int]) -> str:
    """Gives SVG. Both engines must have run."""
    figure = Figure(figsize=(9, 1.1 + 0.17 * len(races) * len(lengths)), layout="constrained")
    height = 0.8 / len(lengths)
    for phase, axes in enumerate(figure.subplots(1, len(_PHASES), sharey=True)):
        for number, length in enumerate(lengths):
            speedups = [find_speedups(race, length)[phase] for race in races]
            lines = [line - 0.4 + (number + 0.5) * height for line in range(len(races))]
            bars = axes.barh(lines, speedups, height, label=f"{length:,} tokens" * (phase == 0))
            axes.bar_label(bars, fmt="{:.1f}x", padding=2, fontsize=8)
        axes.axvline(1, color="0.2", linewidth=0.8)
        axes.set_yticks(range(len(races)), [race.name for race in races])
        axes.set(title=_PHASES[phase], xlabel="Speed over llama.cpp's")
        axes.set_ylim(len(races) - 0.5, -0.5)
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", title="Prompt", frameon=False)
    return spell_svg(figure)

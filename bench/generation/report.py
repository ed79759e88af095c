"""The tables of a race. Each of llama.cpp's figures is that of its better attention setting."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .race import Figures, Race, Settings
from .worker import OURS, PEERS


@dataclass(frozen=True)
class _Costs:
    """A figure of both engines, of which less is better. None if it was not measured."""

    ours: float | None
    theirs: float | None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.ours and self.theirs else None

    def spell(self, spelling: Callable[[float], str]) -> list[str]:
        return ["" if cost is None else spelling(cost) for cost in (self.ours, self.theirs)]


def _read(race: Race, read: Callable[[Figures], float | None]) -> _Costs:
    costs = {engine: read(figures) for engine, figures in race.figures.items()}
    theirs = [cost for peer in PEERS if (cost := costs.get(peer)) is not None]
    return _Costs(costs.get(OURS), min(theirs, default=None))


def _read_phases(race: Race, length: int) -> tuple[_Costs, _Costs]:
    """The seconds for a token of a prompt, and for one that is decoded after it."""
    return (
        _read(race, lambda each: statistics.median(each.prefill_seconds[length]) / length),
        _read(race, lambda each: statistics.median(each.decode_seconds[length])),
    )


def find_speedups(race: Race, length: int) -> list[float]:
    """Those of the prompt and of decoding. There are none unless both engines ran."""
    return [1 / costs.ratio for costs in _read_phases(race, length) if costs.ratio]


def _list_cases(race: Race, length: int, steps: int) -> Iterator[tuple[list[str], float | None]]:
    """The row of each phase, with Rushlight's speed over llama.cpp's."""
    prefill, decode = _read_phases(race, length)
    read_bytes = race.sizes.weight_bytes + (length + steps / 2) * race.sizes.token_bytes

    def spell_reading(seconds: float) -> str:
        rate = read_bytes / seconds
        return f"{rate / 1e9:.1f} ({rate / race.bandwidth:.0%})"

    for title, costs, reading in [
        (f"prompt of {length}", prefill, ["", ""]),
        (f"decoding after {length}", decode, decode.spell(spell_reading)),
    ]:
        speedup = costs.ratio and 1 / costs.ratio
        rates = costs.spell(lambda seconds: f"{1 / seconds:,.1f}")
        yield [race.name, title, *rates, _spell_ratio(speedup), *reading], speedup


def _spell_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else ""


def _list_other_costs(race: Race) -> list[str]:
    peak = _read(race, lambda each: each.peak_bytes / 1e6)
    start = _read(race, lambda each: each.start_seconds)
    divergence = _read(race, lambda each: each.divergence)
    return [
        *(race.name, *peak.spell("{:,.0f}".format), _spell_ratio(peak.ratio)),
        *start.spell("{:.2f}".format),
        *(*divergence.spell("{:.3g}".format), _spell_ratio(divergence.ratio)),
    ]


def _spell_table(titles: list[str], rows: list[list[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def spell(races: list[Race], settings: Settings, setup: str) -> str:
    cases = [
        case
        for race in races
        for length in settings.prompt_lengths
        for case in _list_cases(race, length, settings.steps)
    ]
    bandwidth = statistics.median(race.bandwidth for race in races)
    parts = ["# Generation", f"{setup} Memory is read at {bandwidth / 1e9:.1f} GB/s."]
    titles = ["File", "Case", "Tokens/s", "llama.cpp", "Ratio", "GB/s read", "llama.cpp"]
    parts.append(_spell_table(titles, [row for row, _ in cases]))
    if ratios := [ratio for _, ratio in cases if ratio]:
        mean = statistics.geometric_mean(ratios)
        parts.append(
            f"The geometric mean of {len(ratios)} ratios is {mean:.2f}, and the least is "
            f"{min(ratios):.2f}."
        )
    titles = ["File", "Peak MB", "llama.cpp", "Ratio", "Later start, s", "llama.cpp"]
    titles += ["Divergence", "llama.cpp", "Ratio"]
    parts.append(_spell_table(titles, [_list_other_costs(race) for race in races]))
    return "\n\n".join(parts) + "\n"

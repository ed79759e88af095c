"""Races Rushlight beside ONNX Runtime on the same .onnx files."""

import argparse
import dataclasses
import fnmatch
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..artefacts import get_version
from ..case import Failure, find_cache, write_whole
from ..options import RESULTS, parse_positive
from ..report import spell_number, spell_table
from ..results import count_cores, name_cpu
from . import race, signature
from .catalog import RECIPES, Recipe, prepare
from .worker import OURS

_HEADER = ["File", "Rushlight, ms", "ONNX Runtime, ms", "Ratio", "Load, s", "Its load, s", "Error"]


def _parse_file(text: str) -> list[str]:
    if not (names := [text] if Path(text).is_file() else fnmatch.filter(RECIPES, text)):
        raise argparse.ArgumentTypeError(f"'{text}' is no file, nor one of {', '.join(RECIPES)}")
    return names


def _parse_size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    return name, parse_positive(value)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench onnx", description=__doc__)
    add, cache = parser.add_argument, find_cache() / "onnx"
    add("files", nargs="*", type=_parse_file, metavar="FILE", help="a name, pattern or path (all)")
    sizes: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=N"}
    add("--size", type=_parse_size, help="a dynamic size of a file given by path", **sizes)
    add("--tolerance", type=float, default=Recipe.tolerance, help="for those (%(default)s)")
    add("--rounds", type=parse_positive, default=7, help="turns for each engine (%(default)s)")
    add("--threads", type=parse_positive, default=count_cores(), help="for each (%(default)s)")
    add("--cache", type=Path, default=cache, help="for the files and logs (%(default)s)")
    add("--output", type=Path, default=RESULTS, help="the folder of the results (build/results)")
    add("--prepare", action="store_true", help="only fill the cache")
    return parser.parse_intermixed_args()


def _list_entries(options: argparse.Namespace) -> Iterator[race.Entry]:
    for name in dict.fromkeys(name for names in options.files for name in names) or RECIPES:
        if recipe := RECIPES.get(name):
            path, samples = prepare(name, options.cache)
            for sample, inputs in samples.items():
                title = f"{recipe.title}, {sample}" if sample else recipe.title
                yield race.Entry(title, path, inputs, recipe.tolerance)
        else:
            inputs = signature.draw_inputs(signature.read_inputs(Path(name)), dict(options.size))
            yield race.Entry(name, Path(name), inputs, options.tolerance)


def _spell_row(each: race.Race) -> list[str]:
    if each.failure:
        return [each.title, each.failure, *[""] * (len(_HEADER) - 2)]
    engines = OURS, each.best_peer
    return [
        each.title,
        *(spell_number(1000 * each.get_median(engine)) for engine in engines),
        f"{each.speedup:.2f}",
        *(f"{each.load_seconds[engine]:.1f}" for engine in engines),
        f"{each.error:.0e}",
    ]


def _spell_report(races: list[race.Race], setup: str) -> str:
    text = f"{setup}\n\n{spell_table(_HEADER, map(_spell_row, races))}\n"
    if ratios := [each.speedup for each in races if not each.failure]:
        mean = statistics.geometric_mean(ratios)
        text += f"\nThe geometric mean is {mean:.2f}, and the least ratio {min(ratios):.2f}.\n"
    return text


def _run(options: argparse.Namespace) -> None:
    entries = list(_list_entries(options))
    if options.prepare:
        return
    setup = f"{name_cpu()}, {options.threads} threads, ONNX Runtime {get_version('onnxruntime')}."
    for folder in (options.cache, options.output):
        folder.mkdir(parents=True, exist_ok=True)
    races = []
    for entry in entries:
        races.append(race.run(entry, options.cache, options.threads, options.rounds))
        print(" | ".join(_spell_row(races[-1])), file=sys.stderr, flush=True)
        # A later failure loses none of these.
        figures = {"setup": setup, "races": [dataclasses.asdict(each) for each in races]}
        write_whole(options.output / "onnx.json", json.dumps(figures, indent=1) + "\n")
        write_whole(options.output / "onnx.md", _spell_report(races, setup))
    print(_spell_report(races, setup), end="")
    if any(each.failure for each in races):
        raise Failure("some files failed")


if __name__ == "__main__":
    try:
        _run(_parse_options())
    except Failure as failure:
        sys.exit(f"error: {failure}")

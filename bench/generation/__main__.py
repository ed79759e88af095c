"""Races rushlight.llm beside llama.cpp, and writes generation.json, .md and .svg."""

import argparse
import contextlib
import dataclasses
import fnmatch
import json
import sys
from pathlib import Path

from ..case import Failure, find_cache, write_whole
from ..options import RESULTS, parse_positive
from ..results import count_cores, name_cpu
from ..runner import Limits
from . import chart, files, llama_cpp, race, report
from .worker import OURS, PEERS

_FILES = {f"{m}-{f}": (m, f) for m in (files.TRAINED, files.WIDE) for f in files.FORMATS}


def _parse_files(pattern: str) -> list[str]:
    if not (names := fnmatch.filter(_FILES, pattern)):
        raise argparse.ArgumentTypeError(f"'{pattern}' matches none of {', '.join(_FILES)}")
    return names


def _parse_lengths(text: str) -> list[int]:
    return list(dict.fromkeys(map(parse_positive, text.split(","))))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench generation", description=__doc__)
    add, cache = parser.add_argument, find_cache() / "generation"
    add("files", nargs="*", type=_parse_files, metavar="FILE", help="as wide-Q4_0 or '*-F16' (all)")
    add("--only", choices=[OURS, "llama.cpp"], help="time one of the two")
    add("--prompts", type=_parse_lengths, default="512,2000", help="their lengths (%(default)s)")
    add("--steps", type=parse_positive, default=32, help="decoded after each (%(default)s)")
    add("--rounds", type=parse_positive, default=3, help="turns for each engine (%(default)s)")
    add("--threads", type=parse_positive, default=count_cores(), help="for each (%(default)s)")
    add("--no-divergence", action="store_true", help="leave out the comparison with the f32 model")
    add("--cache", type=Path, default=cache, help="for the GGUF files and logs (%(default)s)")
    add("--output", type=Path, default=RESULTS, help="the folder of the results (build/results)")
    add("--prepare", action="store_true", help="only fill the cache")
    return parser.parse_intermixed_args()


def _run(options: argparse.Namespace) -> None:
    engines = [each for each in (OURS, *PEERS) if each.startswith(options.only or "")]
    counts = options.prompts, options.steps, options.rounds, options.threads
    settings = race.Settings(options.cache.resolve(), engines, *counts, not options.no_divergence)
    names = dict.fromkeys(name for names in options.files for name in names) or _FILES
    settings.cache.mkdir(parents=True, exist_ok=True)
    llama_cpp.build_shim(settings.shim)
    if options.prepare:
        for name in names:
            print(race.prepare(*_FILES[name], settings)[0], flush=True)
        return

    features = ", ".join(llama_cpp.list_features(settings.shim))
    setup = f"{name_cpu()}, {settings.threads} threads. llama.cpp is built with {features}."
    options.output.mkdir(parents=True, exist_ok=True)
    races = []
    with contextlib.closing(Limits(settings.threads)) as limits:
        for name in names:
            print(f"Timing {name}", file=sys.stderr, flush=True)
            races.append(race.run(*_FILES[name], settings, limits))
            # A later failure loses none of these.
            figures = {"setup": setup, "races": [dataclasses.asdict(each) for each in races]}
            write_whole(options.output / "generation.json", json.dumps(figures, indent=1) + "\n")
            write_whole(options.output / "generation.md", report.spell(races, settings, setup))
    print(report.spell(races, settings, setup), end="")
    if not options.only:
        write_whole(options.output / "generation.svg", chart.draw(races, options.prompts))


if __name__ == "__main__":
    try:
        _run(_parse_options())
    except Failure as failure:
        sys.exit(f"error: {failure}")

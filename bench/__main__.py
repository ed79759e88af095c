"""Times Rushlight beside its peers, and writes results.json, results.md and results.svg."""

import argparse
import contextlib
import datetime
import fnmatch
import itertools
import sys
from pathlib import Path

from . import chart, report
from .artefacts import Maker
from .case import Case, find_cache, find_tool, write_whole
from .catalog import ENGINES, PEERS, Workload, list_workloads
from .results import Results, count_cores, describe_setup
from .runner import Contender, Limits, race

# For each engine in each round.
_MODEL_SECONDS, _SHORT_SECONDS = 0.3, 0.05


def _parse_positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not '{text}'")
    return int(text)


def _parse_engines(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in ENGINES]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(ENGINES)}")
    return text.split(",")


def _parse_options() -> argparse.Namespace:
    cache, cores = find_cache(), count_cores()
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="a name, a pattern or a group (all)")
    add("--engines", type=_parse_engines, default=ENGINES, help=f"some of {','.join(ENGINES)}")
    add("--threads", type=_parse_positive, default=cores, help="for each engine (%(default)s)")
    add("--rounds", type=_parse_positive, default=7, help="turns for each engine (%(default)s)")
    add("--call-limit", type=_parse_positive, default=15, help="in seconds (%(default)s)")
    add("--compile-limit", type=_parse_positive, default=400, help="in seconds (%(default)s)")
    add("--cache", type=Path, default=cache, help="for exports and compiled files (%(default)s)")
    add("--output", type=Path, help="the folder of the results (build/results, or results-tiny)")
    add("--rebuild", action="store_true", help="make the selected engines' cached files again")
    add("--tiny", action="store_true", help="use small models, to test the suite")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="only list the workloads")
    add("--prepare", action="store_true", help="only fill the cache")
    add("--report", action="store_true", help="only write the table and the chart again")
    return parser.parse_args()


def _select(workloads: list[Workload], patterns: list[str]) -> list[Workload]:
    names = set()
    for pattern in patterns or ["*"]:
        found = [w for w in workloads if fnmatch.fnmatch(w.name, pattern) or w.group == pattern]
        if not found:
            sys.exit(f"error: no workload matches '{pattern}'; --list shows them")
        names |= {name for workload in found for name in (workload.name, workload.base)}
    return [workload for workload in workloads if workload.name in names]


def _open_results(path: Path, options: argparse.Namespace) -> Results:
    setup = describe_setup(options.threads, options.tiny)
    if not path.exists() and not options.report:
        return Results(setup)
    try:
        results = Results.load(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: cannot read the results in {path}: {error}")
    for key, value in setup.items():
        if not options.report and (old := results.setup.get(key)) != value:
            sys.exit(f"error: {path} has {key}={old}, not {value}; remove it, or give --output")
    return results


def _prepare(workload: Workload, options: argparse.Namespace, run: str) -> list[Contender]:
    limits = options.call_limit, options.compile_limit
    case = Case(workload, options.cache.resolve(), options.threads, *limits)
    maker = Maker(case, rebuilds=options.rebuild)
    contenders = [Contender(case, e, run) for e in workload.engines if e in options.engines]
    for each in contenders:
        each.prepare(maker)
    return contenders


def _measure(workloads: list[Workload], options: argparse.Namespace, path: Path) -> bool:
    """False if Rushlight failed on something that it should run."""
    results, is_sound = _open_results(path, options), True
    run = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    with contextlib.closing(Limits(options.threads)) as limits:
        for _, together in itertools.groupby(workloads, lambda each: each.base or each.name):
            contenders = [each for w in together for each in _prepare(w, options, run)]
            is_short = options.tiny or contenders[0].case.workload.group == "matmul"
            race(contenders, limits, options.rounds, _SHORT_SECONDS if is_short else _MODEL_SECONDS)
            for each in contenders:
                results.workloads.setdefault(each.case.workload.name, {})[each.engine] = each.result
                is_sound &= each.engine in PEERS or not each.result.failure
            path.parent.mkdir(parents=True, exist_ok=True)
            results.save(path)
    return is_sound


def _write_report(results: Results, folder: Path) -> None:
    workloads = list_workloads(results.setup["tiny"])
    write_whole(folder / "results.svg", chart.draw(workloads, results))
    write_whole(folder / "results.md", report.spell(workloads, results))
    print(f"The results are in {folder / 'results.md'}")


def main() -> None:
    options = _parse_options()
    selected = _select(list_workloads(options.tiny), options.workloads)
    workloads = [each for each in selected if set(each.engines) & set(options.engines)]
    if not workloads:
        sys.exit("error: none of these workloads runs on these engines")
    if options.list:
        for workload in workloads:
            print(f"{workload.name:36}{workload.group:11}{workload.title}")
        return
    if options.prepare:
        for workload in workloads:
            for each in _prepare(workload, options, ""):
                print(
                    f"{workload.name}: {each.engine}: {each.result.failure or 'ready'}", flush=True
                )
        return
    if not options.report and not (tool := find_tool("rushlight-limits")).exists():
        sys.exit(f"error: there is no {tool}; scripts/bench builds it")
    build = Path(__file__).resolve().parents[1] / "build"
    path = (options.output or build / ("results" + "-tiny" * options.tiny)) / "results.json"
    is_sound = options.report or _measure(workloads, options, path)
    _write_report(_open_results(path, options), path.parent)
    if not is_sound:
        sys.exit("error: Rushlight failed on some workloads")


if __name__ == "__main__":
    main()

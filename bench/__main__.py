"""Times Rushlight beside its peers, and writes results.json, results.md and results.svg."""

import argparse
import contextlib
import datetime
import fnmatch
import itertools
import sys
from pathlib import Path

from . import chart, report, sweep
from .artefacts import Maker
from .case import Case, find_cache, find_tool, write_whole
from .catalog import ENGINES, FROZEN, PEERS, Workload, list_workloads
from .options import parse_positive
from .results import Results, count_cores, describe_setup
from .runner import Contender, Limits, race

# For each engine in each round.
_MODEL_SECONDS, _SHORT_SECONDS = 0.3, 0.05
_ROOT = Path(__file__).resolve().parents[1]
_PAIRS = _ROOT.parent / "shared/faults/sizes"


def _parse_folder(text: str) -> Path:
    if not any(Path(text).glob("*_static.mlir")):
        raise argparse.ArgumentTypeError(f"there is no NAME_static.mlir in '{text}'")
    return Path(text).resolve()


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
    add("--quick", action="store_true", help="leave out the engines that seldom win")
    add("--threads", type=parse_positive, default=cores, help="for each engine (%(default)s)")
    add("--rounds", type=parse_positive, default=7, help="turns for each engine (%(default)s)")
    add("--call-limit", type=parse_positive, default=15, help="in seconds (%(default)s)")
    add("--compile-limit", type=parse_positive, default=400, help="in seconds (%(default)s)")
    add("--cache", type=Path, default=cache, help="for exports and compiled files (%(default)s)")
    add("--output", type=Path, help="the folder of the results (build/results, or results-tiny)")
    pairs = _PAIRS if _PAIRS.exists() else None
    add("--pairs", type=_parse_folder, default=pairs, help="of NAME_{static,dynamic}.mlir")
    add("--rebuild", action="store_true", help="make the selected engines' cached files again")
    add("--tiny", action="store_true", help="use small models, to test the suite")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="only list the workloads")
    add("--prepare", action="store_true", help="only fill the cache")
    add("--report", action="store_true", help="only write the table and the chart again")
    options = parser.parse_intermixed_args()
    # The sweep has no small form.
    options.workloads = options.workloads or ["*", *[sweep.NAME] * (not options.tiny)]
    options.sweeps = sweep.NAME in options.workloads and FROZEN in options.engines
    return options


def _select(workloads: list[Workload], patterns: list[str]) -> list[Workload]:
    names = set()
    for pattern in patterns:
        found = [w for w in workloads if fnmatch.fnmatch(w.name, pattern) or w.group == pattern]
        if not found and pattern != sweep.NAME:
            sys.exit(f"error: no workload matches '{pattern}'; --list shows them")
        names |= {name for workload in found for name in (workload.name, workload.base)}
    return [workload for workload in workloads if workload.name in names]


def _list_engines(workload: Workload, options: argparse.Namespace) -> list[str]:
    left_out = workload.minor_engines if options.quick else ()
    return [each for each in workload.engines if each in options.engines and each not in left_out]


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
    contenders = [Contender(case, engine, run) for engine in _list_engines(workload, options)]
    for each in contenders:
        each.prepare(maker)
    return contenders


def _measure(workloads: list[Workload], options: argparse.Namespace, path: Path) -> bool:
    """False if Rushlight failed on something that it should run."""
    results, is_sound = _open_results(path, options), True
    run = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Limits(options.threads)) as limits:
        for _, together in itertools.groupby(workloads, lambda each: each.base or each.name):
            contenders = [each for w in together for each in _prepare(w, options, run)]
            is_short = options.tiny or contenders[0].case.workload.group in ("matmul", "sizes")
            race(contenders, limits, options.rounds, _SHORT_SECONDS if is_short else _MODEL_SECONDS)
            for each in contenders:
                results.workloads.setdefault(each.case.workload.name, {})[each.engine] = each.result
                is_sound &= each.engine in PEERS or not each.result.failure
            results.save(path)
    if options.sweeps:
        log, limit = path.with_name("ops.log"), options.compile_limit
        results.ops = sweep.run(log, run, options.threads, options.rounds, limit)
        is_sound &= not any(row[FROZEN].failure for row in results.ops.values())
        results.save(path)
    return is_sound


def _write_report(results: Results, folder: Path, pairs: Path | None) -> None:
    workloads = list_workloads(results.setup["tiny"], pairs)
    write_whole(folder / "results.svg", chart.draw(workloads, results))
    write_whole(folder / "results.md", report.spell(workloads, results))
    print(f"The results are in {folder / 'results.md'}")


def main() -> None:
    options = _parse_options()
    selected = _select(list_workloads(options.tiny, options.pairs), options.workloads)
    workloads = [each for each in selected if _list_engines(each, options)]
    if not workloads and not options.sweeps:
        sys.exit("error: none of these workloads runs on these engines")
    if options.list:
        for workload in workloads:
            print(f"{workload.name:36}{workload.group:11}{workload.title}")
        if options.sweeps:
            print(f"{sweep.NAME:47}Those of scripts/bench ops --list")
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
    path = (
        options.output or _ROOT / "build" / ("results" + "-tiny" * options.tiny)
    ) / "results.json"
    is_sound = options.report or _measure(workloads, options, path)
    _write_report(_open_results(path, options), path.parent, options.pairs)
    if not is_sound:
        sys.exit("error: Rushlight failed on some workloads")


if __name__ == "__main__":
    main()

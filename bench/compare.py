"""Compares two builds: their generated kernels and plans, or with --time their speed."""

import argparse
import difflib
import fnmatch
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .artefacts import TEXT, Maker
from .case import Case, Failure, find_cache
from .catalog import FROZEN, list_workloads
from .engines import time_command
from .processes import Child
from .results import count_cores

_ROOT = Path(__file__).resolve().parents[1]
_SHARED = _ROOT.parent / "shared"
# As the judge names them. Two layers of the Llama have all its kernels.
_REFERENCES = ["distilgpt2", "t5_small", "bert_backward", "llama_traced", "llama31:2"]
# The others need packages that only scripts/bench installs.
_MODELS = ["distilgpt2", "bert", "t5", "resnet50", "vit", "mobilenet", "bert_training"]
_MODELS += ["half", "quantized"]
_CPUS = "x86-64-v3,x86-64-v4,sapphirerapids,neoverse-n1"
_LIMIT_SECONDS = 600
_ROUND_SECONDS = 0.3


class Program(NamedTuple):
    name: str
    path: Path


def _list_cases(options: argparse.Namespace) -> list[Case]:
    return [
        Case(workload, find_cache(), count_cores(), _LIMIT_SECONDS, _LIMIT_SECONDS)
        for workload in list_workloads(options.tiny)
        if _is_selected(workload.name, workload.group, options)
    ]


def _is_selected(name: str, group: str, options: argparse.Namespace) -> bool:
    return any(fnmatch.fnmatch(name, each) or each == group for each in options.programs)


def _make_reference(name: str, build: Path, folder: Path) -> Path:
    """The text of a reference program that compiles without further flags."""
    # The judge completes those that are cut off, and makes the weights that give their types.
    judge = [sys.executable, str(_SHARED / "judge/judge.py"), "make", name]
    made = subprocess.run(judge, capture_output=True, text=True, check=True).stdout
    source, *flags = made.partition("rushlight run ")[2].split()
    if "--salvage" not in flags:
        return Path(source)
    typed = folder / f"{name}.mlir"
    time_command(build / "bin/rushlight", "compile", source, *flags, "--emit=torch", "-o", typed)
    return typed


def _list_programs(options: argparse.Namespace, folder: Path) -> Iterator[Program]:
    yield from (Program(Path(each).stem, Path(each)) for each in options.files)
    for name in _REFERENCES:
        if not _is_selected(f"reference-{name}", "references", options):
            continue
        if _SHARED.exists():
            yield Program(f"reference-{name}", _make_reference(name, options.old, folder))
        else:
            print(f"{name} is left out, as there is no {_SHARED}")
    for case in _list_cases(options):
        # A training step has no export. The reference bert_backward stands in for it.
        if FROZEN in case.workload.engines:
            Maker(case, rebuilds=False).make(TEXT)
            yield Program(case.workload.name, case.folder / "model.mlir")


def _list_code(build: Path, program: Program, cpu: str) -> dict[str, str]:
    def run(*flags: str) -> str:
        pipeline = f"--rushlight-pipeline=to=loops cpu={cpu}"
        command = [build / "bin/rushlight-opt", program.path, pipeline, *flags]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"{build} fails on {program.name}: {done.stderr.strip()}")
        return done.stdout

    return {"kernels": _keep_kernels(run()), "plan": run("--rushlight-print-plan")}


def _keep_kernels(text: str) -> str:
    """The code of the kernels' modules. What their attributes decide shows in the plan."""
    kept, is_inside = [], False
    for line in text.splitlines(keepends=True):
        if line.startswith("  module "):
            is_inside, line = True, line.partition(" attributes ")[0] + "\n"
        if is_inside:
            kept.append(line)
        is_inside &= line != "  }\n"
    if not kept:
        raise Failure("no kernel was found in the output of rushlight-opt")
    return "".join(kept)


def compare_code(options: argparse.Namespace) -> bool:
    is_same, count = True, 0
    with tempfile.TemporaryDirectory() as folder:
        for program in _list_programs(options, Path(folder)):
            for cpu in options.cpus.split(","):
                old, new = (_list_code(each, program, cpu) for each in (options.old, options.new))
                changed = [part for part in old if old[part] != new[part]]
                for part in changed:
                    path = options.output / f"{program.name}.{cpu}.{part}.diff"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    before, after = (each[part].splitlines(keepends=True) for each in (old, new))
                    path.write_text("".join(difflib.unified_diff(before, after)))
                verdict = f"other {' and '.join(changed)}" if changed else "the same"
                print(f"{program.name:32}{cpu:16}{verdict}", flush=True)
                is_same &= not changed
                count += 1
    if not count:
        raise Failure("no program was selected; scripts/bench --list shows the workloads")
    if not is_same:
        print(f"The differences are in {options.output}")
    return is_same


class _Runner:
    """One build on one workload, in a process of its own."""

    def __init__(self, case: Case, build: Path, name: str) -> None:
        self.case, self.build = case, build
        self.is_frozen = FROZEN in case.workload.engines
        self.child = Child(case.folder / f"compare-{name}.log", has_torch=not self.is_frozen)
        self.call_seconds: list[float] = []
        self.compile_seconds: list[float] = []

    def _ask(self, function: str, *arguments: object) -> Any:
        return self.child.ask(function, *arguments, activity=function, seconds=_LIMIT_SECONDS)

    def start(self) -> None:
        self._ask("worker:use_build", self.build)
        self._ask(
            "worker:load", "frozen:FromText" if self.is_frozen else "pytorch:Unfrozen", self.case
        )
        _, seconds = self._ask("worker:get_results")
        if not self.is_frozen:
            self.compile_seconds.append(seconds)

    def time_round(self) -> None:
        self.call_seconds.append(self._ask("worker:time_calls", _ROUND_SECONDS))
        if self.is_frozen:
            source, target = self.case.folder / "model.mlir", self.case.folder / "compared.rush"
            command = self.build / "bin/rushlight", "compile", source, "-o", target
            self.compile_seconds.append(time_command(*command))


def _describe_ratio(old: list[float], new: list[float]) -> str:
    """Each round has a ratio of its own, as the machine's speed drifts between them."""
    ratio = statistics.median(b / a for a, b in zip(old, new, strict=True))
    return f"{1000 * statistics.median(old):10.1f}{1000 * statistics.median(new):10.1f}{ratio:7.3f}"


def compare_times(options: argparse.Namespace) -> None:
    print(f"{'':20}{'a call, in ms':>27}{'compiling, in ms':>27}")
    print(f"{'':20}" + 2 * f"{'old':>10}{'new':>10}{'ratio':>7}")
    for case in _list_cases(options):
        Maker(case, rebuilds=False).make(*[TEXT] * (FROZEN in case.workload.engines))
        old, new = runners = _Runner(case, options.old, "old"), _Runner(case, options.new, "new")
        try:
            for each in runners:
                each.start()
            for number in range(options.rounds):
                for each in reversed(runners) if number % 2 else runners:
                    each.time_round()
        finally:
            for each in runners:
                each.child.close()
        calls = _describe_ratio(old.call_seconds, new.call_seconds)
        compiles = _describe_ratio(old.compile_seconds, new.compile_seconds)
        print(f"{case.workload.name:20}{calls}{compiles}", flush=True)


def _parse_options() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser("scripts/compare", description=__doc__)
    add = parser.add_argument
    add("old", type=folder, metavar="OLD", help="the build folder of another checkout")
    add(
        "programs",
        nargs="*",
        metavar="PROGRAM",
        help="a workload's name, a pattern, a group or a .mlir file (references and the models)",
    )
    add("--new", type=folder, default=_ROOT / "build", help="the other build folder (build)")
    add("--cpus", default=_CPUS, help="to generate code for (%(default)s)")
    add("--output", type=folder, default=_ROOT / "build/differences", help="the folder of diffs")
    add("--time", action="store_true", help="time both builds in turn, on this machine")
    add("--rounds", type=int, default=15, help="turns for each build (%(default)s)")
    add("--tiny", action="store_true", help="use small models, to test this script")
    options = parser.parse_intermixed_args()
    options.files = [each for each in options.programs if each.endswith(".mlir")]
    options.programs = options.programs or ["references", *_MODELS]
    return options


def main() -> None:
    options = _parse_options()
    try:
        if options.time:
            compare_times(options)
        elif not compare_code(options):
            sys.exit(1)
    except (Failure, FileNotFoundError) as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()

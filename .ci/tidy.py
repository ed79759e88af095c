"""Runs clang-tidy on the given files, skipping those that were clean and have not changed.

Run it from the root of the checkout, after a build: the precompiled header and the lists of
included files come from there. The cache does not depend on where the checkout is.

Most of the time for a file goes to the headers of MLIR, so neighbours are checked as one text. If
that is not clean, its halves are checked, so that a message has its own file and line.
"""

import argparse
import functools
import hashlib
import json
import math
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TIDY = "clang-tidy-22"
ROOT = Path.cwd()
BUILD = ROOT / "build"
MAX_BATCH = 24


def capture(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Command(NamedTuple):
    flags: str
    is_unity: bool
    """Whether the source is compiled as one with its neighbours."""


@functools.cache
def read_commands() -> dict[Path, Command]:
    commands: dict[Path, Command] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        is_unity = file.parent.name == "Unity"
        names = re.findall(r'#include "(.+)"', file.read_text()) if is_unity else [file]
        flags = entry["command"].partition(" -o ")[0].partition(" ")[2]
        commands |= {Path(name).resolve(): Command(flags, is_unity) for name in names}
    return commands


@functools.cache
def read_dependencies() -> dict[Path, list[Path]]:
    """For each compiled source, the project's files that are compiled with it."""
    resolve = functools.cache(lambda name: (BUILD / name).resolve())
    dependencies = {}
    for record in capture("ninja", "-C", BUILD, "-t", "deps").split("\n\n"):
        paths = [resolve(line.strip()) for line in record.splitlines()[1:]]
        own = [path for path in paths if path.is_relative_to(ROOT) and path.suffix != ".pch"]
        dependencies.update({path: own for path in own if path.suffix == ".cpp"})
    return dependencies


@functools.cache
def describe_tool() -> str:
    return capture(TIDY, "--version").splitlines()[0]


def compute_key(source: Path) -> str:
    configs = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    files = [path for path in read_dependencies()[source] + configs if path.exists()]
    parts = [describe_tool(), str(source), read_commands()[source].flags]
    parts += [path.read_text() for path in files]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def split_into_batches(sources: list[Path]) -> list[list[Path]]:
    """The files of a batch share their folder, and so their checks, and their compiler flags."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for source in sources:
        flags, is_unity = read_commands()[source]
        groups.setdefault((source.parent if is_unity else source, flags), []).append(source)
    batches = []
    for group in groups.values():
        count = math.ceil(len(group) / MAX_BATCH)
        batches += [group[first::count] for first in range(count)]
    return sorted(batches, key=len, reverse=True)


def run_tidy(batch: list[Path]) -> subprocess.CompletedProcess[str]:
    """Checks the text of all the files in place of the first."""
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined.cpp"), Path(folder, "overlay.json")
        joined.write_text("".join(source.read_text() for source in batch))
        entry = {"type": "file", "name": str(batch[0]), "external-contents": str(joined)}
        overlay.write_text(
            json.dumps({"version": 0, "use-external-names": False, "roots": [entry]})
        )
        flags = shlex.split(read_commands()[batch[0]].flags)
        command = [TIDY, "--quiet", f"--vfsoverlay={overlay}", str(batch[0]), "--", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def count_clean(batch: list[Path], markers: dict[Path, Path]) -> int:
    done = run_tidy(batch)
    if done.returncode == 0:
        for source in batch:
            markers[source].touch()
        return len(batch)
    if len(batch) == 1:
        print(done.stdout + done.stderr, flush=True)
        return 0
    half = len(batch) // 2
    return count_clean(batch[:half], markers) + count_clean(batch[half:], markers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--cache", type=Path, required=True, help="a folder for clean results")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if unbuilt := [str(path) for path in options.sources if path not in read_dependencies()]:
        sys.exit(f"these files have not been built, so they cannot be checked: {' '.join(unbuilt)}")

    options.cache.mkdir(parents=True, exist_ok=True)
    markers = {source: options.cache / compute_key(source) for source in options.sources}
    changed = [source for source, marker in markers.items() if not marker.exists()]
    cached = len(markers) - len(changed)
    with ThreadPoolExecutor(options.jobs) as pool:
        counts = pool.map(lambda batch: count_clean(batch, markers), split_into_batches(changed))
        clean = cached + sum(counts)
    print(f"{clean} of {len(markers)} files are clean, {cached} of them unchanged")
    return int(clean < len(markers))


if __name__ == "__main__":
    sys.exit(main())

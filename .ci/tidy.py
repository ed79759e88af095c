"""Runs clang-tidy on the given files, skipping those that were clean and have not changed.

Run it from the root of the checkout, after a build: the precompiled header and the lists of
included files come from there. The cache does not depend on where the checkout is.
"""

import argparse
import functools
import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = Path.cwd()
BUILD = ROOT / "build"


def capture(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def read_commands() -> dict[Path, str]:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    return {Path(entry["file"]).resolve(): entry["command"] for entry in entries}


@functools.cache
def read_dependencies() -> dict[Path, list[Path]]:
    """For each compiled source, itself and the project's headers that it includes."""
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
    parts = [describe_tool(), read_commands()[source], *(path.read_text() for path in files)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def is_clean(source: Path, marker: Path) -> bool:
    if marker.exists():
        return True
    command = [TIDY, "-p", str(BUILD), "--quiet", str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
        return False
    marker.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=lambda name: Path(name).resolve())
    parser.add_argument("--cache", type=Path, required=True, help="a folder for clean results")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if unbuilt := [str(path) for path in options.sources if path not in read_dependencies()]:
        sys.exit(f"these files have not been built, so they cannot be checked: {' '.join(unbuilt)}")

    options.cache.mkdir(parents=True, exist_ok=True)
    markers = [options.cache / compute_key(source) for source in options.sources]
    cached = sum(marker.exists() for marker in markers)
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = sum(pool.map(is_clean, options.sources, markers))
    print(f"{clean} of {len(markers)} files are clean, {cached} of them unchanged")
    return int(clean < len(markers))


if __name__ == "__main__":
    sys.exit(main())

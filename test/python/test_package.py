"""Installs the package in new environments. Each installation builds the whole project."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
CHECK_LIBRARIES = """
import ctypes, lzma, ssl
mapped = {line.split()[-1] for line in open("/proc/self/maps")}
libraries = [path for path in mapped if "/libLLVM" in path or "/libMLIR" in path]
assert len(libraries) == 2 and all(path.startswith(rushlight.__path__[0]) for path in libraries)
"""


def test_the_example_of_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLE, {})
    assert {path.name for path in tmp_path.iterdir()} == {"model.mlir", "model.rush"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installation(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    subprocess.check_call([sys.executable, "-m", "venv", "env"])
    python, pip = tmp_path / "env/bin/python", tmp_path / "env/bin/pip"
    if source == "wheel":
        subprocess.check_call([pip, "wheel", "--quiet", "--no-deps", ROOT])
        subprocess.check_call([pip, "install", "--quiet", *tmp_path.glob("*.whl")])
    else:
        subprocess.check_call([pip, "install", "--quiet", f"git+file://{ROOT}"])

    # PyTorch is lent by the tests' own environment, and no compiler is on the PATH.
    alone = os.environ | {"PATH": str(tmp_path / "env/bin")}
    with_torch = alone | {"PYTHONPATH": str(Path(pytest.__file__).parents[1])}
    for first in ["torch", "rushlight"]:
        script = f"import {first}\n{EXAMPLE}{CHECK_LIBRARIES}"
        subprocess.check_call([python, "-c", script], env=with_torch | {"RUSHLIGHT_CACHE_MB": "0"})
    script = "import numpy, rushlight; rushlight.load('model.mlir')(numpy.ones((8, 64), 'f4'))"
    subprocess.check_call([python, "-c", script], env=alone)
    printed = subprocess.check_output(
        ["rushlight", "run", "model.rush", "--random-inputs"], env=alone
    )
    assert b"8x10xf32=" in printed
    assert b"func.func @main" in subprocess.check_output(["rushlight-opt", "model.mlir"], env=alone)

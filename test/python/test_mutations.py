"""Damaged programs end with status 0 or a clear error."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT
from mutations import try_mutants

PROGRAMS = ROOT.parent / "shared/programs"
RUN = ["run", "--random-weights", "--random-inputs", "--salvage"]
COMPILE = ["compile", "-o", "p.rush", "--salvage"]
# Those that take many seconds to call, or need particular inputs, are only compiled.
REFERENCES = {
    "distilgpt2": [*RUN, "--input=1x128xi64=random"],
    "t5_small": [*RUN, "--input=1x15xi64=random", "--input=1x4xi64=random"],
    "llama_traced": [*COMPILE, "--function=__torch__.model.Transformer.forward"],
    "bert_backward": COMPILE,
    "llama31_8b_tp8": [*COMPILE, "--return=%4257"],
}


def check(path, count, command, *flags):
    outcomes = try_mutants(path, count, command, flags)
    print(f"{path.name}: {dict(outcomes)}")
    assert set(outcomes) == {0, 1}


def test_the_example():
    check(ROOT / "examples/transformer.mlir", 100, *RUN)


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAMS.exists(), reason="it needs ../shared/programs")
@pytest.mark.parametrize("name", REFERENCES)
def test_reference_programs(name, tmp_path):
    flags = REFERENCES[name]
    if name == "llama_traced":
        # Only its weights say what shapes they have.
        make = [sys.executable, PROGRAMS.parent / "judge/judge.py", "make", name]
        subprocess.run(make, env=os.environ | {"JUDGE_CACHE": str(tmp_path)}, check=True)
        flags = [*flags, *(f"--parameters={path}" for path in tmp_path.glob("*/weights-*"))]
    check(PROGRAMS / f"{name}.mlir", 200, *flags)

"""Damaged programs end with status 0 or a clear error."""

import pytest
from conftest import ROOT
from mutations import try_mutants

PROGRAMS = ROOT.parent / "shared/programs"
RUN = ["run", "--random-weights", "--random-inputs", "--salvage"]
COMPILE = ["compile", "-o", "p.rush", "--salvage"]
# The two that take many seconds to call are only compiled.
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
@pytest.mark.skipif(not PROGRAMS.exists(), reason="the reference programs are not here")
@pytest.mark.parametrize("name", REFERENCES)
def test_reference_programs(name):
    check(PROGRAMS / f"{name}.mlir", 200, *REFERENCES[name])

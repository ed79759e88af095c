"""Runs the manual's examples. `scripts/site` checks its links.

The README and the pages on debugging, deploying and torch-mlir have tests of their own.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT

import rushlight

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])


def read_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.fixture
def run_commands(executable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(executable).parent), prepend=os.pathsep)
    Path("examples").symlink_to(ROOT / "examples")

    def run(page):
        commands = "".join(read_blocks(ROOT / "docs" / page, "sh"))
        done = subprocess.run(
            ["bash", "-ec", commands], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_architecture_page(run_commands):
    printed = run_commands("architecture.md")
    assert "core.pack" in printed and "fmla" in printed


def test_the_command_line_page(run_commands):
    Path("add.mlir").write_text("""!t = !torch.vtensor<[2,2],f32>
        func.func @add(%a: !t, %b: !t) -> !t {
          %one = torch.constant.int 1
          %sum = torch.aten.add.Tensor %a, %b, %one : !t, !t, !torch.int -> !t
          return %sum : !t
        }""")
    np.save("b.npy", np.ones((2, 2), "f4"))
    model, ids = torch.nn.Embedding(32, 4), torch.arange(8)
    sizes = [{0: torch.export.Dim("s0")}]
    weights = {"weights": "external", "externalize": "model.safetensors"}
    Path("model.mlir").write_text(rushlight.export(model, (ids,), dynamic_shapes=sizes, **weights))
    np.save("ids.npy", ids)
    assert "2x2xf32=[2 3][4 5]" in run_commands("command-line.md")
    assert np.array_equal(np.load("logits.npy"), model(ids).detach())
    assert torch.equal(rushlight.load("model.rush")(ids), model(ids))


def test_the_quantization_page():
    examples = read_blocks(ROOT / "docs/quantization.md", "python")
    assert examples
    exec("".join(examples), {})


def test_examples_that_need_large_models_name_real_flags(executable):
    """It covers the commands of all pages, as far as that is possible without running them."""
    flags = {}
    for page in PAGES:
        text = "".join(read_blocks(page, "sh")).replace("\\\n", " ")
        for command, rest in re.findall(r"(?m)\brushlight +([a-z]+) (.*)", text):
            words = [word for word in shlex.split(rest, comments=True) if word.startswith("--")]
            flags.setdefault(command, set()).update(word.partition("=")[0] for word in words)
    assert "--parameters" in flags["run"]
    for command, used in flags.items():
        usage = subprocess.check_output([executable, command, "--help"], text=True)
        known = re.findall(r"--[\w-]+", usage.replace("_", "-"))
        assert {flag.replace("_", "-") for flag in used} <= set(known), command


def test_the_tosa_page():
    exec(*read_blocks(ROOT / "docs/tosa.md", "python"), {})

"""Logs with several programs, and files that are not programs at all."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

LINALG = """module {
  func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
    %0 = linalg.add ins(%x, %x : tensor<2xf32>, tensor<2xf32>) outs(%x : tensor<2xf32>)
        -> tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}
"""


def make_program(op):
    return f"""!t = !torch.vtensor<[2],f32>
module {{
  func.func @forward(%x: !t) -> !t {{
    %0 = torch.aten.{op} %x : !t -> !t loc(#loc)
    return %0 : !t
  }}
}}
#loc = loc("model.py":1:2)
"""


@pytest.mark.parametrize("separator", ["", "// -----// IR Dump After CSE //----- //\n", "Next:\n"])
def test_takes_the_first_torch_program_of_a_log(rushlight, separator):
    Path("log").write_text(separator.join([LINALG, make_program("neg"), make_program("relu")]))
    command = ["run", "log", "--input=2xf32=-1 2"]
    for _ in range(2):  # The code cache must not swallow the note.
        done = rushlight(*command)
        assert "2xf32=1 -2" in done.stdout
        assert "holds 3 programs; taking number 2" in done.stderr
    done = rushlight(*command, "--nth-module=3")
    assert "2xf32=0 2" in done.stdout
    assert done.stderr == ""
    assert "holds 3 programs" in rushlight(*command, "--nth-module=4", status=1).stderr


def test_rush_file_remembers_its_program(rushlight):
    Path("log").write_text(make_program("neg") + make_program("relu"))
    rushlight("compile", "log", "--nth-module=2", "-o", "model.rush")
    assert "2xf32=0 2" in rushlight("run", "model.rush", "--input=2xf32=-1 2", "-O0").stdout


def write_export(path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), file)


def write_npz(path):
    with path.open("wb") as file:
        np.savez(file, a=np.ones(2))


FOREIGN = {
    "a .pt2 archive": write_export,
    "a TorchScript archive": lambda path: torch.jit._script.script(torch.nn.ReLU()).save(path),
    "a checkpoint of torch.save": lambda path: torch.save({"a": torch.ones(2)}, path),
    "a Python pickle": lambda path: path.write_bytes(pickle.dumps(make_program("neg"))),
    "a safetensors file": lambda path: save_file({"a": np.ones(2)}, path),
    "a NumPy archive": write_npz,
    "gzip": lambda path: path.write_bytes(gzip.compress(LINALG.encode())),
    "git lfs pull": lambda path: path.write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    ),
    "in StableHLO": lambda path: path.write_text(LINALG.replace("linalg.", "stablehlo.")),
    "in Linalg": lambda path: path.write_text(LINALG.replace("%0 =", "%0 = linalg.yield\n%1 =")),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_says_what_a_foreign_file_is(rushlight, kind):
    FOREIGN[kind](Path("model.mlir"))
    assert kind in rushlight("run", "model.mlir", status=1).stderr


def test_says_that_a_program_is_only_linalg(rushlight):
    Path("model.mlir").write_text(LINALG)
    assert "in Linalg, not in the Torch dialect" in rushlight("inspect", "model.mlir").stderr

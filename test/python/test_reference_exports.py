"""Exports of the reference programs, where ../shared holds them and their judge."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import peers
import pytest
import torch
from harness import ROOT
from safetensors import safe_open
from safetensors.torch import load_file

SHARED = ROOT.parent / "shared"
if not (SHARED / "judge").is_dir():
    pytest.skip("this whole file needs ../shared/judge", allow_module_level=True)
sys.path.append(str(SHARED / "judge"))

import judge  # noqa: E402
import reader  # noqa: E402
import replay  # noqa: E402
import tensors  # noqa: E402
import workloads  # noqa: E402

# Ops that each program holds, and that would otherwise be decomposed.
LEGAL_OPS = {
    "distilgpt2": ["aten.native_layer_norm"],
    "t5_small": ["aten.relu", "aten.embedding"],
    "bert_backward": ["aten.gelu_backward", "aten._softmax_backward_data"],
    "llama31:2": ["aten.silu", "aten.mean.dim"],
}


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


class Reference:
    """A workload, with the judge's inputs, weights and results."""

    def __init__(self, name):
        self.workload = workloads.load(name)
        self.folder = judge.make(self.workload)
        self.program, *self.flags = judge.arguments(self.workload, self.folder)

    def load_inputs(self):
        inputs = load_file(self.folder / "inputs.safetensors")
        return [inputs[str(number)] for number in range(len(inputs))]

    def load_weight(self, key, shape, dtype):
        for path in self.folder.glob("weights-*"):
            with safe_open(path, "pt") as file:
                if key in set(file.keys()):
                    return file.get_tensor(key)
        raise KeyError(key)

    def compare(self, got):
        expected = load_file(self.folder / "expected.safetensors")
        # An export leaves out results that are None.
        numbers = sorted((key for key in expected if key.isdigit()), key=int)
        assert sum(key.isdigit() for key in got) == len(numbers)
        places = {key: str(place) for place, key in enumerate(numbers)}
        faults = {
            key: tensors.difference(got[places.get(key, key)], want)
            for key, want in expected.items()
        }
        assert {key: fault for key, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("name", ["distilgpt2", "t5_small"])
def test_the_posted_commands_succeed(name, tmp_path):
    source = (SHARED / f"programs/{name}.mlir").read_text()
    for file in ("_lambda.mlir", "distilgpt2_raw_ir.mlir"):
        (tmp_path / file).write_text(source)
    commands = re.findall(r"torch-mlir-opt( -.*)", source)
    assert commands
    for command in commands:
        line = shlex.quote(peers.OPTIMIZER) + command.replace("/tmp/", "")
        subprocess.run(line, shell=True, cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize("name", ["distilgpt2", "t5_small", *slow("bert_backward", "llama31:2")])
def test_the_contract_gives_the_same_results(name, rushlight):
    reference = Reference(name)
    legal = f"--backend-legal-ops={','.join(LEGAL_OPS[name])}"
    rushlight("compile", reference.program, legal, "-o", "contract.mlir")
    text = Path("contract.mlir").read_text()
    peers.check_contract(text, LEGAL_OPS[name])
    for op in LEGAL_OPS[name]:
        assert text.count(f"torch.{op} ") == reference.workload.text.count(f"torch.{op} ") > 0

    command = [
        peers.EXECUTABLE,
        "run",
        "contract.mlir",
        *reference.flags,
        "--output=@out.safetensors",
    ]
    subprocess.run(command, check=True, timeout=1800)
    reference.compare(load_file("out.safetensors"))
    Path("out.safetensors").unlink()

    inputs, replayed = (
        reference.load_inputs(),
        replay.Replay(reader.read(text), reference.load_weight),
    )
    with torch.no_grad():
        results = replayed.call(replayed.entry(), inputs)
    got = {str(number): result for number, result in enumerate(results)}
    reference.compare(got | {f"input.{number}": each for number, each in enumerate(inputs)})


@pytest.mark.parametrize("name", ["distilgpt2", "t5_small", *slow("bert_backward")])
def test_torch_mlir_lowers_the_contract(name):
    contract = peers.pipe(workloads.load(name).text, peers.OPTIMIZER, peers.TO_CONTRACT)
    assert "torch.aten" not in peers.pipe(contract, peers.TORCH_MLIR, peers.TO_LINALG).replace(
        '"torch.aten', ""
    )


@pytest.mark.parametrize("name", ["distilgpt2", "t5_small", *slow("bert_backward", "llama31:2")])
def test_mlir_verifies_the_linalg(name):
    linalg = peers.pipe(workloads.load(name).text, peers.OPTIMIZER, peers.TO_LINALG)
    assert "linalg.matmul" in peers.pipe(linalg, peers.MLIR_OPT)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilgpt2", "t5_small"])
def test_iree_runs_the_linalg(name, rushlight):
    reference = Reference(name)
    flags = ["--emit=linalg", "--weights=inline", "-o", "-"]
    module = peers.load_in_iree(
        rushlight("compile", reference.program, *reference.flags, *flags).stdout
    )
    results = peers.call_in_iree(module.forward, *reference.load_inputs())
    reference.compare({str(number): result for number, result in enumerate(results)})

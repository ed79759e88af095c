"""`rushlight compile --emit`, `--weights` and `--externalize`, and their twins in Python."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import peers
import pytest
import torch
from harness import EXECUTABLE, ROOT
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import rushlight as package

MODULE = """
!three = !torch.vtensor<[3],f32>
func.func private @Model.forward(%self: !torch.nn.Module<"Model">, %x: !three) -> !torch.tensor {
  %sub = torch.prim.GetAttr %self["inner"] : !torch.nn.Module<"Model"> -> !torch.nn.Module<"Inner">
  %gain = torch.prim.GetAttr %sub["gain"] : !torch.nn.Module<"Inner"> -> !torch.tensor
  %fresh = torch.tensor.literal(dense<[1.0, 10.0, 100.0]> : tensor<3xf32>) : !torch.tensor
  %keyed = torch.vtensor.literal(dense_resource<keyed> : tensor<3xf32>) : !three
  %0 = torch.aten.mul_.Tensor %fresh, %x : !torch.tensor, !three -> !torch.tensor
  %1 = torch.aten.mul.Tensor %0, %gain : !torch.tensor, !torch.tensor -> !torch.tensor
  %2 = torch.aten.mul.Tensor %1, %keyed : !torch.tensor, !three -> !torch.tensor
  return %2 : !torch.tensor
}
torch.class_type @Model {
  torch.method "forward", @Model.forward
}
torch.class_type @Inner {
}
%gain = torch.tensor.literal(dense<[2, 3, 200]> : tensor<3xui8>) : !torch.tensor
%inner = torch.nn_module {
  torch.slot "gain", %gain : !torch.tensor
} : !torch.nn.Module<"Inner">
%root = torch.nn_module {
  torch.slot "inner", %inner : !torch.nn.Module<"Inner">
} : !torch.nn.Module<"Model">
"""
WEIGHTS = "--parameters=w.safetensors"
INPUT = "--input=3xf32=1 2 3"
RESULT = "3xf32=2 -60 30000"


@pytest.fixture(autouse=True)
def files(rushlight):
    torch.manual_seed(0)
    Path("p.mlir").write_text(MODULE)
    save_file({"keyed": torch.tensor([1, -1, 0.5])}, "w.safetensors")


@pytest.mark.parametrize("emit", ["rush", "torch", "linalg"])
def test_weights_go_where_they_are_told(rushlight, emit):
    compile_ = ["compile", "p.mlir", f"--emit={emit}", "-o", "out"]
    rushlight(*compile_)
    assert RESULT in rushlight("run", "out", WEIGHTS, INPUT).stdout
    assert "keyed" in rushlight("run", "out", INPUT, status=1).stderr

    rushlight(*compile_, "--weights=inline", WEIGHTS)
    assert RESULT in rushlight("run", "out", INPUT).stdout

    rushlight(*compile_, "--weights=arguments")
    assert RESULT in rushlight("run", "out", INPUT, "--input=3xf32=1 -1 0.5").stdout

    rushlight(*compile_, WEIGHTS, "--externalize=all.safetensors")
    assert load_file("all.safetensors").keys() == {"keyed", "inner.gain", "literal.0"}
    assert b"dense<[" not in Path("out").read_bytes()
    assert RESULT in rushlight("run", "out", "--parameters=all.safetensors", INPUT).stdout


def test_a_moved_literal_is_still_fresh_on_each_call(rushlight):
    rushlight("compile", "p.mlir", WEIGHTS, "--externalize=all.safetensors", "-o", "p.rush")
    program = package.load("p.rush", "all.safetensors")
    for _ in range(2):
        assert program(x=torch.tensor([1.0, 2, 3])).tolist() == [2, -60, 30000]


def test_a_rush_file_exports_with_its_weights(rushlight):
    rushlight("compile", "p.mlir", WEIGHTS, "--weights=inline", "-o", "p.rush")
    rushlight("compile", "p.rush", "-o", "out.mlir")
    assert Path("out.mlir").read_text().startswith("module")
    assert RESULT in rushlight("run", "out.mlir", INPUT).stdout
    assert (
        "overwrite"
        in rushlight("compile", "p.rush", "--emit=torch", "-o", "p.rush", status=2).stderr
    )


def test_random_weights_are_those_of_run(rushlight):
    example, random = ROOT / "examples/transformer.mlir", ["--random-weights=3", "--input=32xi64=5"]
    rushlight("run", example, *random, "--output=@logits.npy")
    rushlight("compile", example, *random, "--weights=inline", "-o", "out.mlir")
    rushlight("run", "out.mlir", random[1], "--expected_output=@logits.npy")


def test_a_missing_weight_leaves_no_file(rushlight):
    flags = ["--emit=linalg", "--externalize=all.safetensors", "-o", "out"]
    assert "keyed" in rushlight("compile", "p.mlir", *flags, status=1).stderr
    assert not Path("out").exists() and not Path("all.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--emit=asm", "--weights=inline"], "hold no weights"),
        (["--emit=linalg", "--backend-legal-ops=aten.linear"], "only for --emit=torch"),
        (["--externalize=out"], "a file of its own"),
        (["--emit=spirv"], "stablehlo"),
    ],
)
def test_wrong_usage(rushlight, flags, message):
    assert message in rushlight("compile", "p.mlir", "-o", "out", *flags, status=2).stderr


@pytest.mark.parametrize(("emit", "name"), [("llvm", "kernels.ll"), ("asm", "kernels.s")])
def test_kernels_are_one_file_that_clang_takes(rushlight, emit, name):
    example = ROOT / "examples/transformer.mlir"
    rushlight("compile", example, f"--emit={emit}", "--cpu=neoverse-n1", "-o", name)
    clang = shutil.which("clang-22") or "clang"
    subprocess.run(
        [clang, "--target=aarch64-linux-gnu", "-mcpu=neoverse-n1", "-c", name], check=True
    )
    assert ("fmla" if emit == "asm" else "<4 x float> @llvm.fm") in Path(name).read_text()


def make_network():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize(("emit", "kind"), [("torch", "torch"), ("linalg", "linalg-on-tensors")])
def test_python_gives_what_the_command_does(rushlight, emit, kind):
    model, x = make_network().eval(), torch.randn(5, 2, 4, 4)
    options = {"args": (x[:2],), "dynamic_shapes": [{0: Dim("batch", max=64)}]}
    Path("raw.mlir").write_text(package.export(model, **options))
    text = package.export(model, **options, output_type=kind)
    assert text == rushlight("compile", "raw.mlir", f"--emit={emit}", "-o", "-").stdout
    Path("out.mlir").write_text(text)
    assert_close(package.load("out.mlir")(x), model(x))


def test_python_keeps_ops_and_refuses_other_outputs():
    model, x = nn.Linear(2, 2), (torch.ones(2),)
    text = package.export(model, x, output_type="torch", backend_legal_ops=["aten.linear"])
    assert "torch.aten.linear" in text
    with pytest.raises(package.Error, match=r"one of .*'tosa'"):
        package.export(model, x, output_type="spirv")


def test_state_lasts_in_iree_and_is_an_argument_in_the_contract():
    model, x = nn.BatchNorm1d(3), torch.randn(8, 3)

    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = model

        def forward(self, x):
            return self.norm(x) + self.norm.running_mean * self.norm.num_batches_tracked

    stateful = Stateful()
    with pytest.raises(package.Error, match="backend contract has no state"):
        package.export(stateful, (x,), output_type="torch")
    peers.check_contract(package.export(stateful, (x,), output_type="torch", weights="arguments"))
    main = peers.load_in_iree(package.export(stateful, (x,), output_type="linalg-on-tensors")).main
    for _ in range(3):
        assert_close(peers.call_in_iree(main, x)[0], stateful(x))


def test_the_commands_for_those_who_come_from_torch_mlir_and_iree():
    page = (ROOT / "docs/coming-from-torch-mlir-and-iree.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    Path("examples").symlink_to(ROOT / "examples")
    folders = [Path(EXECUTABLE).parent, Path(sys.executable).parent, os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
    command = ["bash", "-euo", "pipefail", "-c", commands]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("[SUCCESS]") == 3

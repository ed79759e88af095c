"""Nothing that Rushlight does loses a user's files, and nothing done to them misleads it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import rushlight as package

PROGRAM = """
!three = !torch.vtensor<[3],f32>
!one = !torch.vtensor<[1],si64>
func.func @forward(%ids: !one) -> !torch.vtensor<[1],f32> {
  %zero = torch.constant.int 0
  %gain = torch.vtensor.literal(dense_resource<gain> : tensor<3xf32>) : !three
  %table = torch.vtensor.literal(dense_resource<table> : tensor<3xf32>) : !three
  %early = torch.aten.neg %gain : !three -> !three
  %both = torch.aten.mul.Tensor %early, %table : !three, !three -> !three
  %0 = torch.aten.index_select %both, %zero, %ids
      : !three, !torch.int, !one -> !torch.vtensor<[1],f32>
  return %0 : !torch.vtensor<[1],f32>
}
"""
WEIGHTS = {"gain": np.float32([1, 2, 3]), "table": np.float32([10, 20, 30])}
INDEX = "--parameters=index.json"
CALL = "--input=1xi64=2"


@pytest.fixture(autouse=True)
def files(rushlight):
    Path("p.mlir").write_text(PROGRAM)
    save_file(WEIGHTS, "shard.safetensors")
    shards = dict.fromkeys(WEIGHTS, "shard.safetensors")
    Path("index.json").write_text(json.dumps({"weight_map": shards}))


@pytest.fixture
def inlined(rushlight):
    rushlight("compile", "p.mlir", INDEX, "--weights=inline", "-o", "p.rush")


@pytest.mark.parametrize("origin", ["p.mlir", "index.json", "shard.safetensors"])
def test_no_output_replaces_an_origin(rushlight, origin, monkeypatch):
    before = Path(origin).read_bytes()
    Path("link").symlink_to(origin)
    for command, *flags in [
        ["run", CALL, "--output=+link"],
        ["run", CALL, "--dump-values=link"],
        ["bench", "--trace=link"],
        ["extract", "--return=%early", "-o", "link"],
        ["compile", "-o", "link"],
        ["compile", "-o", "p.rush", "--externalize=link"],
    ]:
        assert "would overwrite" in rushlight(command, "p.mlir", INDEX, *flags, status=2).stderr
    program = package.load("p.mlir", "index.json")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(package.Error, match="would overwrite"):
        program.save("../link")
    with pytest.raises(package.Error, match="would overwrite"):
        program.save("p.rush", externalize="../link")
    assert Path("..", origin).read_bytes() == before


def test_the_program_is_safe_on_standard_input_and_from_the_optimizer(rushlight, executable):
    with open("p.mlir") as text:
        rushlight("compile", "-", "-o", "p.mlir", stdin=text, status=2)
    done = subprocess.run([f"{executable}-opt", "p.mlir", "-o", "./p.mlir"], capture_output=True)
    assert b"would overwrite" in done.stderr
    assert Path("p.mlir").read_text() == PROGRAM


def test_rebuilding_in_place_keeps_every_weight(rushlight, inlined):
    rushlight("compile", "p.rush", "--return=%early")
    package.load("p.rush").save("p.rush")
    assert "=-90" in rushlight("run", "p.rush", "--return=%0", CALL).stdout
    rushlight("compile", "p.rush", INDEX)
    save_file({"gain": np.float32([0, 0, 0])}, "new.safetensors")
    done = rushlight("compile", "p.rush", "--parameters=new.safetensors", status=1)
    assert "would lose" in done.stderr
    with pytest.raises(package.Error, match="would lose"):
        package.load("p.rush", {"gain": np.float32([0, 0, 0])}).save("p.rush")
    rushlight("compile", "p.rush", "--weights=external", "--externalize=out.safetensors")
    assert load_file("out.safetensors").keys() == WEIGHTS.keys()


def test_machine_code_runs_only_from_a_rush_name(rushlight, inlined):
    # The code is damaged, so whoever takes it says so.
    data = Path("p.rush").read_bytes().replace(b"\x7fELF", b"\x7fBAD")
    for name in ("p.rush", "posted.mlir"):
        Path(name).write_bytes(data)
    assert "machine code" in rushlight("run", "p.rush", CALL, status=1).stderr
    assert "=-90" in rushlight("run", "posted.mlir", CALL).stdout
    assert package.load("posted.mlir")(np.int64([2])) == -90
    with open("p.rush") as file:
        assert "=-90" in rushlight("run", "/dev/stdin", CALL, stdin=file).stdout


def test_saved_files_name_no_folder(rushlight, tmp_path):
    for output in ("p.rush", "lowered.mlir"):
        rushlight("compile", tmp_path / "p.mlir", INDEX, "--weights=inline", "-o", output)
        assert os.fsencode(tmp_path) not in Path(output).read_bytes()
    error = rushlight("run", "p.rush", "--input=1xi64=7", status=1).stderr
    assert error.startswith("p.mlir:10:")

    class Model(torch.nn.Module):
        def forward(self, table, ids):
            return table[ids]

    inputs = torch.ones(3), torch.tensor([7])
    program = package.compile(Model(), inputs)
    program.save("model.rush")
    folder = str(Path(__file__).parent)
    assert folder.encode() not in Path("model.rush").read_bytes()
    assert folder not in package.export(Model(), inputs)
    with pytest.raises(package.Error, match=folder):
        program(*inputs)


def test_appends_at_the_same_time_are_all_kept(inlined, executable):
    command = [executable, "run", "p.rush", CALL, "--output=+all.bin"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(12)]
    assert not any(run.wait() for run in runs)
    assert np.fromfile("all.bin", "f4").tolist() == [-90] * len(runs)


def test_a_small_file_may_change_under_a_program(inlined):
    programs = [package.load("p.mlir", "shard.safetensors"), package.load("p.rush")]
    for name in ("shard.safetensors", "p.rush"):
        os.truncate(name, 0)
    for program in programs:
        assert program(np.int64([2])) == -90
        program.save("other.rush", weights="inline")
        assert package.load("other.rush")(np.int64([2])) == -90


ROWS = 5_000_000
LOOK_UP = f"""
!table = !torch.vtensor<[{ROWS}],f32>
func.func @forward(%ids: !torch.vtensor<[1],si64>) -> !torch.vtensor<[1],f32> {{
  %zero = torch.constant.int 0
  %table = torch.vtensor.literal(dense_resource<table> : tensor<{ROWS}xf32>) : !table
  %0 = torch.aten.index_select %table, %zero, %ids
      : !table, !torch.int, !torch.vtensor<[1],si64> -> !torch.vtensor<[1],f32>
  return %0 : !torch.vtensor<[1],f32>
}}
"""


def test_a_large_file_may_be_renamed_but_not_rewritten():
    Path("large.mlir").write_text(LOOK_UP)
    for value in (1, 2):
        save_file({"table": np.full(ROWS, value, "f4")}, f"{value}.safetensors")
        os.utime(f"{value}.safetensors", (0, 0))
    last = np.int64([ROWS - 1])

    def load():
        shutil.copy2("1.safetensors", "served.safetensors")
        return package.load("large.mlir", "served.safetensors")

    program = load()
    os.rename("served.safetensors", "moved.safetensors")
    assert program(last) == 1
    os.remove("moved.safetensors")
    assert program(last) == 1
    for change in (
        lambda: shutil.copy2("2.safetensors", "served.safetensors"),
        lambda: os.truncate("served.safetensors", 0),
    ):
        program = load()
        change()
        with pytest.raises(package.Error, match=r"served\.safetensors has changed"):
            program(last)
        with pytest.raises(package.Error, match="has changed"):
            program.save("other.rush", weights="inline")


def test_other_bus_errors_still_end_the_process():
    # Only a large file is mapped, and only then does Rushlight handle SIGBUS.
    Path("large.mlir").write_text(LOOK_UP)
    save_file({"table": np.zeros(ROWS, "f4")}, "large.safetensors")
    script = """
import faulthandler, mmap, rushlight
faulthandler.enable()
program = rushlight.load("large.mlir", "large.safetensors")
with open("index.json", "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
mapping[0]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode < 0
    assert b"Bus error" in done.stderr

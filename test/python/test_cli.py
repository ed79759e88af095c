"""The `run` and `bench` commands, from the outside."""

import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

PROGRAM = """
!matrix = !torch.vtensor<[2,3],f32>
!vector = !torch.vtensor<[?],f32>

func.func @forward(%a: !matrix, %b: !matrix) -> (!matrix, !matrix) {
  %one = torch.constant.int 1
  %0 = torch.aten.add.Tensor %a, %b, %one : !matrix, !matrix, !torch.int -> !matrix
  %1 = torch.aten.mul.Tensor %a, %b : !matrix, !matrix -> !matrix
  return %0, %1 : !matrix, !matrix
}

func.func private @weighted() -> !matrix {
  %w = torch.vtensor.literal(dense_resource<gain> : tensor<2x3xf32>) : !matrix
  %v = torch.vtensor.literal(dense_resource<scale> : tensor<2x3xf32>) : !matrix
  %0 = torch.aten.mul.Tensor %w, %v : !matrix, !matrix -> !matrix
  return %0 : !matrix
}

func.func private @scaled(%x: !vector, %n: !torch.int) -> (!vector, !torch.none, !torch.int) {
  %none = torch.constant.none
  %0 = torch.aten.mul.Scalar %x, %n : !vector, !torch.int -> !vector
  return %0, %none, %n : !vector, !torch.none, !torch.int
}

func.func private @double_in_place(%x: !torch.tensor) -> !torch.tensor {
  %two = torch.constant.int 2
  %0 = torch.aten.mul_.Scalar %x, %two : !torch.tensor, !torch.int -> !torch.tensor
  return %0 : !torch.tensor
}

func.func private @lookup(%table: !matrix, %ids: !torch.vtensor<[50],si64>)
    -> !torch.vtensor<[50,3],f32> {
  %pad = torch.constant.int -1
  %no = torch.constant.bool false
  %0 = torch.aten.embedding %table, %ids, %pad, %no, %no : !matrix, !torch.vtensor<[50],si64>,
      !torch.int, !torch.bool, !torch.bool -> !torch.vtensor<[50,3],f32>
  return %0 : !torch.vtensor<[50,3],f32>
}
"""
A = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
INPUTS = ["--input=2x3xf32=1 2 3 4 5 6", "--input=2x3xf32=2"]
SUM, PRODUCT = "2x3xf32=[3 4 5][6 7 8]", "2x3xf32=[2 4 6][8 10 12]"
PRINTED = f"""EXEC @forward
result[0]: hal.buffer_view
{SUM}
result[1]: hal.buffer_view
{PRODUCT}
"""


@pytest.fixture
def run(rushlight):
    Path("program.mlir").write_text(PROGRAM)
    return lambda *flags, **options: rushlight("run", "program.mlir", *flags, **options)


@pytest.mark.parametrize(
    "flag", ["-O0", "--threads=3", "--cpu=host", "--device=local-sync", "--salvage"]
)
def test_results_are_printed(run, flag):
    assert run(*INPUTS, flag).stdout == PRINTED


def test_program_comes_from_standard_input(rushlight):
    assert rushlight("run", "--module=-", *INPUTS, input=PROGRAM).stdout == PRINTED


def test_a_fault_of_the_whole_file_has_no_line(rushlight):
    done = rushlight("run", "-", input="Some prose.", status=1)
    assert done.stderr.startswith("<stdin>: error: this file holds no program")


def test_return_replaces_the_results(run):
    assert run(*INPUTS, "--return=%1").stdout.splitlines()[2:] == [PRODUCT]


def test_scalars_and_none(run):
    done = run("--function=scaled", "--input=2xf32=1 2", "--input", "-3")
    assert done.stdout.splitlines()[2:] == ["2xf32=-3 -6", "result[1]: (null)", "result[2]: i64=-3"]
    run("--function=scaled", "--input=2xf32", "--input=3", "--output=@out.safetensors")
    results = load_file("out.safetensors")
    assert {key: value.tolist() for key, value in results.items()} == {"0": [0, 0], "2": 3}


@pytest.mark.parametrize("array", [A, np.asfortranarray(A), A.astype(">f4")])
def test_npy_inputs(run, array):
    np.save("a.npy", array)
    assert run("--input=@a.npy", INPUTS[1]).stdout == PRINTED


def test_safetensors_and_raw_inputs(run):
    save_file({"0": A, "1": A}, "in.safetensors")
    np.full(6, 2, np.float32).tofile("b.bin")
    assert run("--input=@in.safetensors", "--input=1:2x3xf32=@b.bin").stdout == PRINTED


def test_input_from_a_pipe(run):
    np.save("a.npy", A)
    done = run("--input=@/dev/stdin", INPUTS[1], input=Path("a.npy").read_bytes(), text=False)
    assert done.stdout.decode() == PRINTED


def test_npy_and_raw_outputs(run):
    run(*INPUTS, "--output=@out.npy", "--output=+out.npy")
    with open("out.npy", "rb") as file:
        np.testing.assert_array_equal([np.load(file), np.load(file)], [A + 2, A * 2])
    done = run(*INPUTS, "--output=", "--output=@/dev/stdout", text=False)
    assert done.stdout == (A * 2).tobytes()


def test_written_input_is_saved_and_its_file_is_not_changed(run):
    ones = np.ones(100_000, np.float32)
    save_file({"0": ones}, "in.safetensors")
    run("--function=double_in_place", "--input=@in.safetensors", "--output=@out.safetensors")
    np.testing.assert_array_equal(load_file("out.safetensors")["input.0"], 2 * ones)
    np.testing.assert_array_equal(load_file("in.safetensors")["0"], ones)


def test_expected_outputs(run):
    near = [*INPUTS, "--expected_output=2x3xf32=3 4 5 6 7 8.01", "--expected_output=(ignored)"]
    assert "[FAILED] result[0]: element [1, 2] is 8" in run(*near, status=1).stdout
    assert "[SUCCESS]" in run(*near, "--expected_f32_threshold=0.1").stdout


@pytest.mark.parametrize(
    ("path", "save"),
    [
        ("w.safetensors", save_file),
        ("w.npz", lambda arrays, path: np.savez(path, **arrays)),
        ("w.npz", lambda arrays, path: np.savez_compressed(path, **arrays)),
    ],
)
def test_weight_files(run, path, save):
    save({"gain": A, "scale": np.full_like(A, 2)}, path)
    assert PRODUCT in run("--function=weighted", f"--parameters={path}").stdout
    Path(path).write_bytes(Path(path).read_bytes()[:-10])
    assert "cut off" in run("--function=weighted", f"--parameters={path}", status=1).stderr


def test_all_bad_weights_are_listed(run):
    save_file({"model.gain": A, "scale": A.T.copy()}, "w.safetensors")
    error = run("--function=weighted", "--parameters=w.safetensors", status=1).stderr
    for part in ["program.mlir:13:", "has 'model.gain'", "it is f32[3, 2]", "--random-weights"]:
        assert part in error


def test_all_missing_inputs_are_listed(run):
    assert "input 0: f32[2, 3]\n  input 1: f32[2, 3]" in run(status=1).stderr


def test_random_values_follow_the_seed(run):
    for flags in [["--random-inputs"], ["--function=weighted", "--random-weights"]]:
        first = run(*flags).stdout
        assert first == run(*flags, "--threads=1").stdout
        assert first != run(*flags[:-1], flags[-1] + "=1").stdout


def test_sizes_of_random_inputs(run):
    done = run("--function=scaled", "--random-inputs")
    assert "\n4xf32=" in done.stdout and "=4" in done.stderr
    assert "\n7xf32=" in run("--function=scaled", "--random-inputs", "--size=0.0=7").stdout
    assert "\n9xf32=" in run("--function=scaled", "--input=9xf32=random", "--input=1").stdout


def test_bench(run, rushlight):
    done = rushlight("bench", "program.mlir", "--runs=7", "--threads=2", "--json")
    report = json.loads(done.stdout)
    assert (report["runs"], report["threads"]) == (7, 2)
    assert 0 < report["min_ms"] <= report["median_ms"]
    assert all(report[key] > 0 for key in ["compile_ms", "load_ms", "kernels", "peak_rss_mb"])
    assert "--random-inputs" in done.stderr
    assert "median of 1 run" in rushlight("bench", "program.mlir", "--runs=1").stdout


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--colour"], 2, "--colour"),
        (["--device=vulkan"], 2, "all shards run on the CPU"),
        (["--input=2x3xf32=1 2"], 2, "takes 6 numbers"),
        ([*INPUTS, "--output=out.npy"], 2, "expected @FILE"),
        ([*INPUTS, "--output=@program.mlir"], 2, "would overwrite"),
        ([*INPUTS, "--output=-"], 1, "has 2 results"),
        ([*INPUTS, "--function=backward"], 1, "backward"),
        (["--input=@absent.npy"], 1, "cannot read absent.npy"),
        (["--input=2x3xf64", INPUTS[1]], 1, "f64[2, 3]"),
        (["--input=1000000x1000000xf32"], 1, "out of memory"),
    ],
)
def test_exit_status(run, flags, status, message):
    done = run(*flags, status=status)
    assert message in done.stderr and not done.stdout


def test_failed_runs_leave_files_as_they_were(run):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    Path("old.npy").write_text("old")
    run("--function=lookup", INPUTS[0], "--input=50xi64=2", "--output=@old.npy", status=1)
    run(*INPUTS, "--output=@old.npy", "--output=@absent/new.npy", status=1)
    run(*INPUTS, "--output=@old.npy", "--output=@/dev/full", status=1)
    large = ["--function=scaled", "--input=99999xf32", "--input=1", "--output=@old.npy"]
    done = run(*large, "--output=@new.npy", status=1, preexec_fn=limit_file_size)
    assert "cannot write old.npy" in done.stderr
    assert sorted(os.listdir()) == ["old.npy", "program.mlir"]
    assert Path("old.npy").read_text() == "old"


def test_closed_pipe_is_an_error_and_no_signal(run):
    reader, writer = os.pipe()
    os.close(reader)
    assert "standard output" in run(*INPUTS, status=1, stdout=writer).stderr
    os.close(writer)


def test_help_and_version(rushlight):
    assert "--expected-output" in rushlight("run", "--help").stdout
    assert rushlight("--version").stdout.startswith("rushlight 0.")
    assert "'run', 'bench', 'compile', 'inspect' and 'extract'" in rushlight(status=2).stderr

"""A sharded program under mpirun, on this machine's loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import sharded
import torch
from conftest import BUILD
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and (BUILD / "lib/rushlight/mpi.so").exists()),
    reason="Open MPI is not installed",
)
DEVICES = 4
WEIGHTS = sharded.make_weights(DEVICES)
FILES = ["p.mlir", "--parameters=w.safetensors", "--input=@in.safetensors"]
# Open MPI's own messages stay on loopback too.
MPIRUN = ["mpirun", "--quiet", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"]


def make_inputs(ids=(3, 10, 0, 7, 5), rows=(11,) * DEVICES):
    torch.manual_seed(1)
    return [torch.tensor(ids, dtype=torch.int64), *(torch.randn(n, 8).half() for n in rows)]


def save_inputs(inputs, name="in.safetensors"):
    save_file({str(number): tensor for number, tensor in enumerate(inputs)}, name)


@pytest.fixture(autouse=True)
def files(rushlight):
    Path("p.mlir").write_text(sharded.make_text(DEVICES))
    save_file(WEIGHTS, "w.safetensors")
    save_inputs(make_inputs())


def spell(*groups, transport="vader"):
    """Each group is a count of ranks and their command."""
    words = [word for count, *command in groups for word in [":", "-n", str(count), *command]]
    return [*MPIRUN, "--mca", "btl", f"self,{transport}", *words[1:]]


def launch(*groups, status=0, **options):
    done = subprocess.run(spell(*groups, **options), capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def test_one_process_agrees_with_pytorch(rushlight):
    rushlight("run", *FILES, "--output=@one.safetensors")
    inputs, saved = make_inputs(), load_file("one.safetensors")
    torch.testing.assert_close(saved["0"], sharded.compute(WEIGHTS, *inputs), rtol=0, atol=1e-2)
    for number in range(1, DEVICES + 1):
        torch.testing.assert_close(saved[f"input.{number}"], inputs[number])


@pytest.mark.parametrize(
    ("ranks", "transport", "ids", "level"),
    [
        (1, "vader", [1, 2], "-O2"),
        (2, "vader", [3, 10, 0, 7, 5], "-O2"),
        (2, "tcp", [], "-O2"),
        (3, "tcp", [3, 10, 0, 7, 5], "-O2"),
        (3, "vader", [4, 9], "-O0"),
        (4, "vader", [6], "-O2"),
    ],
)
def test_ranks_give_the_bits_of_one_process(rushlight, executable, ranks, transport, ids, level):
    save_inputs(make_inputs(ids))
    flags = ["run", *FILES, level, "--output=-"]
    printed = rushlight(*flags, "--output=@one.safetensors").stdout
    done = launch([ranks, executable, *flags, "--output=@all.safetensors"], transport=transport)
    assert done.stdout == printed
    assert Path("all.safetensors").read_bytes() == Path("one.safetensors").read_bytes()


def test_random_values_and_compiled_files(rushlight, executable):
    rushlight("compile", "p.mlir", "-o", "p.rush")
    flags = ["run", "p.rush", "--random-weights", "--input=3xi64=1 0 3", "--random-inputs"]
    one, several = rushlight(*flags), launch([2, executable, *flags])
    assert (several.stdout, several.stderr) == (one.stdout, one.stderr)


def keep_weights(name, *devices):
    own = [key for key in WEIGHTS if key == "table" or int(key[-1]) in devices]
    save_file({key: WEIGHTS[key] for key in own}, name)
    return ["run", "p.mlir", f"--parameters={name}", "--input=@in.safetensors"]


def test_each_rank_needs_only_its_own_weights(rushlight, executable):
    first, second = keep_weights("a.safetensors", 0, 1), keep_weights("b.safetensors", 2, 3)
    done = launch([1, executable, *first], [1, executable, *second])
    assert done.stdout == rushlight("run", *FILES).stdout


def get_only_error(done):
    (line,) = [line for line in done.stderr.splitlines() if "error: " in line]
    return line


def test_a_missing_weight_names_its_rank(executable):
    save_file({key: value for key, value in WEIGHTS.items() if key != "up.3"}, "w.safetensors")
    error = get_only_error(launch([4, executable, "run", *FILES], status=1))
    assert "rank 3: " in error and "'up.3'" in error


@pytest.mark.parametrize("transport", ["vader", "tcp"])
def test_a_bad_index_names_its_rank_and_writes_nothing(executable, transport):
    save_inputs(make_inputs(rows=(11, 11, 10, 11)))
    flags = ["run", *FILES, "--output=@out.safetensors"]
    error = get_only_error(launch([4, executable, *flags], status=1, transport=transport))
    assert "rank 2: " in error and "10" in error
    assert not Path("out.safetensors").exists()


def test_a_fault_on_all_ranks_is_told_once(executable):
    assert "on 4 devices" in get_only_error(launch([5, executable, "run", *FILES], status=1))
    assert "--colour" in get_only_error(launch([3, executable, "run", "--colour"], status=2))


def test_ranks_that_differ_refuse_to_start(executable):
    Path("q.mlir").write_text(sharded.make_text(DEVICES).replace("tanh", "relu"))
    save_inputs(make_inputs([1]), "short.safetensors")
    for flags, cause in [
        (["q.mlir", *FILES[1:]], "q.mlir, differs"),
        ([*FILES, "-O0"], "options differ"),
        ([*FILES[:2], "--input=@short.safetensors"], "input types"),
    ]:
        done = launch([1, executable, "run", *FILES], [1, executable, "run", *flags], status=1)
        assert "rank 1: " in get_only_error(done) and cause in done.stderr


def test_a_killed_rank_ends_the_others(executable):
    command = spell([2, executable, "bench", *FILES, "--runs=2000000000"])
    command.remove("--quiet")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        assert "bench implies" in job.stderr.readline()
        ranks = psutil.Process(job.pid).children()
        next(r for r in ranks if r.environ()["OMPI_COMM_WORLD_RANK"] == "1").kill()
        assert "rank 1 " in job.communicate(timeout=60)[1]
    assert job.returncode == 128 + signal.SIGKILL
    assert not psutil.wait_procs(ranks, timeout=10)[1]


def test_bench(executable):
    report = json.loads(launch([3, executable, "bench", *FILES, "--json"]).stdout)
    assert report["ranks"] == len(report["peak_rss_mb_by_rank"]) == 3
    assert report["runs"] >= 5 and report["median_ms"] > 0


def test_without_the_mpi_library(executable, tmp_path):
    (tmp_path / "bin").mkdir()
    libraries = Path(executable).parents[1] / "lib/rushlight"
    shutil.copytree(libraries, "lib/rushlight", ignore=shutil.ignore_patterns("mpi.so"))
    done = launch([2, shutil.copy(executable, "bin"), "run", *FILES], status=1)
    assert "MPI support cannot be loaded" in done.stderr


def test_inspect(rushlight):
    def inspect(ranks):
        flags = ["p.mlir", f"--ranks={ranks}", "--size=0.0=8"]
        assert "messages sent" in rushlight("inspect", *flags).stdout
        return json.loads(rushlight("inspect", *flags, "--json").stdout)["entries"][0]["ranks"]

    three, four = inspect(3), inspect(4)
    table, shard = 2 * 11 * 17, 2 * (2 * 17 * 8 + 17 * 5)
    assert [rank["weight_bytes"] for rank in three] == [table + n * shard for n in (2, 1, 1)]
    assert three[0]["flops"] > three[1]["flops"] > 0
    assert sum(rank["sent_bytes"] - rank["received_bytes"] for rank in three) == 0
    # A quarter of its addend and of the sum to each other rank, and the same for rank 0's result.
    hidden, logits = 2 * 8 * 17, 2 * 8 * 5
    assert four[3]["sent_bytes"] == 2 * 3 * hidden // 4 + logits
    ids = 8 * 8
    assert four[0]["sent_bytes"] == 3 * (ids + 2 * hidden // 4 + logits // 4)


SCRIPT = """
import sys, numpy as np, rushlight
from safetensors.numpy import load_file
program = rushlight.load("p.mlir", "w.safetensors", distribute=sys.argv[1] != "alone")
ids, *caches = (array for _, array in sorted(load_file("in.safetensors").items()))
rank = rushlight.get_rank()
for step in range(3):
    if (sys.argv[1], rank, step) == ("leave", 1, 1):
        sys.exit()
    if (sys.argv[1], rank, step) == ("differ", 1, 1):
        ids = np.arange(7)
    logits = program(ids + 99 * (sys.argv[1] == "fault" and step == 1), *caches)
    ids = np.arange(step + 1) + logits.argmax(1)[0]
np.savez(f"{sys.argv[1]}{rank}.npz", logits, *caches)
"""


def test_python_keeps_each_cache_on_its_rank():
    for mode in ("alone", "split"):
        launch([2, sys.executable, "-c", SCRIPT, mode])
    whole = list(np.load("alone1.npz").values())
    for rank, held in enumerate([(1, 2), (3, 4)]):
        own = list(np.load(f"split{rank}.npz").values())
        assert [n for n in range(5) if np.array_equal(own[n], whole[n])] == [0, *held]


@pytest.mark.parametrize(
    ("mode", "cause"),
    [("fault", "out of"), ("leave", "rank 1 has ended"), ("differ", "not what rank 0 calls")],
)
def test_python_faults_end_all_ranks(mode, cause):
    done = launch([3, sys.executable, "-c", SCRIPT, mode], status=1)
    assert done.stderr.count("rushlight.Error: rank ") == 1 and cause in done.stderr
    assert not [name for name in os.listdir() if name.endswith(".npz")]


PLAIN = """!t = !torch.vtensor<[2],f32>
func.func @forward(%x: !t) -> !t {
  %0 = torch.aten.neg %x : !t -> !t
  return %0 : !t
}"""
# Each rank draws the numbers for itself, and the first result is their difference.
REPEATED_DRAW = """!t = !torch.vtensor<[4],f32>
func.func @forward(%a: !t {iree.abi.affinity = #hal.device.promise<@first>},
                   %b: !t {iree.abi.affinity = #hal.device.promise<@second>}) -> (!t, !t) {
  %n = torch.constant.none
  %one = torch.constant.int 1
  %r = torch.aten.rand_like %a, %n, %n, %n, %n, %n
      : !t, !torch.none, !torch.none, !torch.none, !torch.none, !torch.none -> !t
  %0 = torch.aten.mul.Tensor %a, %r : !t, !t -> !t
  %1 = torch.aten.mul.Tensor %b, %r : !t, !t -> !t
  %2 = torch.aten.sub.Tensor %0, %1, %one : !t, !t, !torch.int -> !t
  return %2, %0 : !t, !t
}"""


def test_a_program_without_devices_starts_no_mpi(executable):
    Path("plain.mlir").write_text(PLAIN)
    done = launch([1, executable, "run", "plain.mlir", "--input=2xf32=1"], [1, "true"])
    assert "=-1 -1" in done.stdout


def test_a_launcher_that_tells_only_mpi_the_count(executable):
    forget = ["env", "-u", "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_SIZE"]
    done = launch([2, *forget, executable, "bench", *FILES, "--runs=1", "--json"])
    assert json.loads(done.stdout)["ranks"] == 2
    launch([2, *forget, sys.executable, "-c", SCRIPT, "split"])
    assert not np.array_equal(*(np.load(f"split{rank}.npz")["arr_1"] for rank in range(2)))


def test_ranks_share_one_seed(executable):
    Path("p.mlir").write_text(REPEATED_DRAW)
    done = launch([2, executable, "run", "p.mlir", "--input=4xf32=1", "--input=4xf32=1"])
    assert "4xf32=0 0 0 0" in done.stdout
    script = """if True:
        import numpy as np, rushlight
        program, ones = rushlight.load("p.mlir"), np.ones(4, "f4")
        first, second = program(ones, ones), program(ones, ones)
        assert not first[0].any() and not second[0].any() and (first[1] != second[1]).any()"""
    launch([2, sys.executable, "-c", script])


def test_a_script_that_runs_the_command_and_finalizes_mpi(executable):
    Path("q.mlir").write_text(REPEATED_DRAW)
    script = """if True:
        import ctypes, subprocess, sys, numpy as np, rushlight
        program, ones = rushlight.load("q.mlir"), np.ones(4, "f4")
        if rushlight.get_rank() == 1:
            subprocess.run(sys.argv[1:], check=True)
        program(ones, ones)
        ctypes.CDLL(None).MPI_Finalize()
        try:
            program(ones, ones)
        except rushlight.Error as error:
            print(error)"""
    done = launch([2, sys.executable, "-c", script, executable, "run", *FILES])
    assert done.stdout.count("EXEC @forward") == 1
    assert done.stdout.count("once MPI has been finalized") == 2

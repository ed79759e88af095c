"""The command on a GPU: which device it takes, what a .rush file carries, and the errors."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import sharded
import simulator
import test_ranks
from conftest import ROOT

pytestmark = simulator.needs_simulator
OUTER = [ROOT / "test/runtime/server.mlir", "--function=outer"]
INPUT = "--input=2xf32=2 3"
PRODUCT = "2x2xf32=[4 6][6 9]"


@pytest.fixture
def on_gpu(rushlight):
    """Runs the command with the stand-in's settings, and adds its counts as `counts`."""

    def call(*arguments, status=0, variables=(), **settings):
        Path("counts").write_text("")
        environment = {**simulator.environment(counters="counts", **settings), **dict(variables)}
        done = rushlight(*arguments, status=status, env=environment)
        assert "gpu-sim:" not in done.stderr
        done.counts = simulator.read_counters("counts")
        return done

    return call


def read_options(path):
    data = Path(path).read_bytes()
    manifest = json.loads(data[24 : 24 + int.from_bytes(data[16:24], "little")])
    return manifest["source"]["options"]


@pytest.mark.parametrize(
    "flag", ["--device=cuda", "--device=cuda:1", "--device=cuda://1", "--gpu=sm_80"]
)
def test_it_runs_on_the_gpu(on_gpu, flag):
    done = on_gpu("run", *OUTER, INPUT, flag, arch="90,86")
    assert PRODUCT in done.stdout and done.counts.launches > 0


@pytest.mark.parametrize(
    ("flags", "settings", "status", "message"),
    [
        (["--device=cuda"], {"driver": 11080}, 1, "driver is too old: it supports CUDA 11.8"),
        (["--device=cuda"], {"gpus": 0}, 1, "finds no GPU"),
        (["--device=cuda"], {"arch": 75}, 1, "is sm_75, and Rushlight needs sm_80"),
        (["--device=cuda:2"], {"gpus": 2}, 1, "there is no cuda:2"),
        (["--device=cuda:-1"], {}, 2, "'cuda:-1' is no device"),
        (["--device=cuda", "--gpu=sm_90"], {}, 1, "code for sm_90 cannot run on cuda:0"),
        (["--device=cpu", "--gpu=sm_80"], {}, 2, "cannot run on the CPU"),
        (["--device=cuda"], {"memory": 10**6}, 1, "this call needs 4 MB, and cuda:0 has"),
    ],
)
def test_errors_come_before_any_kernel(on_gpu, flags, settings, status, message):
    done = on_gpu("run", *OUTER, "--input=1000xf32=1", *flags, status=status, **settings)
    assert message in done.stderr and not done.stdout and done.counts.direct_launches == 0


def test_weights_that_do_not_fit_are_not_uploaded(on_gpu):
    flags = [OUTER[0], "--random-weights", "--random-inputs", "--device=cuda"]
    done = on_gpu("run", *flags, status=1, memory=20_000)
    assert "loading the program needs" in done.stderr and done.counts.bytes_to_device == 0


def test_without_a_driver_it_compiles_but_does_not_run(rushlight):
    probe = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    if subprocess.run(probe, capture_output=True).returncode == 0:
        pytest.skip("this machine has a driver")
    rushlight("compile", *OUTER, "--device=cuda", "--gpu=sm_80", "-o", "gpu.rush")
    assert ".target sm_80" in rushlight("compile", *OUTER, "--emit=ptx", "-o", "-").stdout
    for program in [["gpu.rush"], [*OUTER, "--device=cuda"]]:
        done = rushlight("run", *program, INPUT, status=1)
        assert "needs the NVIDIA driver" in done.stderr and not done.stdout
    assert PRODUCT in rushlight("run", "gpu.rush", INPUT, "--device=cpu").stdout


def test_the_toolkits_stub_is_no_driver(rushlight, tmp_path, monkeypatch):
    stub = Path("/usr/local/cuda/lib64/stubs/libcuda.so")
    if not stub.exists():
        pytest.skip("this machine has no CUDA toolkit")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    done = rushlight("run", *OUTER, "--device=cuda", INPUT, status=1)
    assert "is the toolkit's stub" in done.stderr


def test_a_file_carries_its_target(on_gpu):
    on_gpu("compile", *OUTER, "--device=cuda", "--tf32", "-o", "p.rush", arch=90)
    on_gpu("compile", "p.rush")
    options = read_options("p.rush")
    assert (options["gpu"], options["tf32"]) == ("sm_90", True)
    assert "code for sm_90 cannot run" in on_gpu("run", "p.rush", INPUT, status=1).stderr
    on_gpu("compile", "p.rush", "--cpu=host", "-o", "cpu.rush")
    options = read_options("cpu.rush")
    assert (options["gpu"], options["tf32"]) == ("", False)


@pytest.mark.parametrize(
    ("built", "flags", "arch", "is_on_gpu", "is_compiled"),
    [
        ("--gpu=sm_80", [], 90, True, False),
        ("--gpu=sm_80", ["--device=cuda"], 90, True, False),
        ("--gpu=sm_80", ["--tf32"], 80, True, True),
        ("--gpu=sm_90", ["--device=cuda"], 80, True, True),
        ("--gpu=sm_80", ["--device=local-task"], 80, False, True),
        ("--cpu=host", ["--device=cuda"], 80, True, True),
        ("--cpu=host", ["--device=cpu", "--tf32"], 80, False, False),
    ],
)
def test_a_file_is_compiled_again_only_if_need_be(
    on_gpu, tmp_path, built, flags, arch, is_on_gpu, is_compiled
):
    on_gpu("compile", *OUTER, built, "-o", "p.rush")
    cache = {"RUSHLIGHT_CACHE_DIR": str(tmp_path / "cache")}
    done = on_gpu("run", "p.rush", INPUT, *flags, arch=arch, variables=cache)
    assert PRODUCT in done.stdout
    assert (done.counts.launches > 0) == is_on_gpu
    assert any(tmp_path.glob("cache/llvmcache-*")) == is_compiled


def test_the_cache_tells_targets_apart(on_gpu, tmp_path):
    cache = {"RUSHLIGHT_CACHE_DIR": str(tmp_path / "cache")}
    for flags in [
        [],
        ["--gpu=sm_80"],
        ["--gpu=sm_90"],
        ["--gpu=sm_90", "--tf32"],
        ["--device=cuda"],
    ]:
        assert PRODUCT in on_gpu("run", *OUTER, INPUT, *flags, arch=90, variables=cache).stdout
    assert len(list(tmp_path.glob("cache/llvmcache-*"))) == 4


def test_a_seed_gives_the_numbers_of_the_cpu(on_gpu):
    flags = ["run", ROOT / "test/runtime/dice.mlir", "--seed=12345678901234"]
    assert on_gpu(*flags, "--device=cuda").stdout == on_gpu(*flags).stdout


@pytest.mark.parametrize("flags", [[], ["--profile"]])
def test_bench_waits_for_each_call_and_copies_once(on_gpu, flags):
    flags = [*OUTER, "--input=8xf32=1", "--device=cuda", "--benchmark-min-warmup-time=0", *flags]
    done = on_gpu("bench", *flags, "--runs=5", "--json")
    assert json.loads(done.stdout)["device"].startswith("cuda:0")
    assert done.counts.synchronizations >= done.counts.launches == 6
    assert (done.counts.bytes_to_device, done.counts.bytes_to_host) == (32, 0)


@test_ranks.pytestmark
def test_each_rank_takes_a_gpu(on_gpu, executable, monkeypatch):
    Path("p.mlir").write_text(sharded.make_text(4))
    flags = ["run", "p.mlir", "--random-weights", "--input=3xi64=1 0 3", "--random-inputs"]
    flags.append("--device=cuda")
    alone = on_gpu(*flags).stdout
    monkeypatch.setenv("LD_LIBRARY_PATH", simulator.environment()["LD_LIBRARY_PATH"])
    monkeypatch.setenv("GPU_SIM_ARCH", "80,90")
    assert test_ranks.launch([3, executable, *flags]).stdout == alone
    monkeypatch.setenv("GPU_SIM_ARCH", "80,75")
    error = test_ranks.get_only_error(test_ranks.launch([2, executable, *flags], status=1))
    assert "rank 1: the GPU is too old: cuda:1" in error

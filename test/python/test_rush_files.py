"""`rushlight compile`, the `.rush` format and the code cache, from the outside."""

import json
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

PROGRAM = """
!vector = !torch.vtensor<[?],f32>
!three = !torch.vtensor<[3],f32>

func.func @scale(%x: !three) -> !three {
  %w = torch.vtensor.literal(dense_resource<gain> : tensor<3xf32>) : !three
  %c = torch.vtensor.literal(dense<[1.0, 10.0, 100.0]> : tensor<3xf32>) : !three
  %0 = torch.aten.mul.Tensor %x, %w : !three, !three -> !three
  %1 = torch.aten.mul.Tensor %0, %c : !three, !three -> !three
  return %1 : !three
}

func.func @square(%x: !vector) -> !vector {
  %0 = torch.aten.mul.Tensor %x, %x : !vector, !vector -> !vector
  return %0 : !vector
}

func.func private @negate(%x: !torch.tensor) -> !torch.tensor {
  %0 = torch.aten.neg %x : !torch.tensor -> !torch.tensor
  return %0 : !torch.tensor
}
"""
SCALE = ["--function=scale", "--input=3xf32=1 2 3"]
SCALED = "3xf32=2 60 1200"
SQUARE = ["--function=square", "--input=2xf32=3 4"]
# The linker needs a temporary folder, so with this nothing can be compiled.
NO_COMPILER = {"TMPDIR": "/nonexistent"}
FORMAT_1 = Path(__file__).parents[1] / "frozen/format1.rush"


@pytest.fixture(autouse=True)
def files(rushlight, tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / "cache"))
    Path("p.mlir").write_text(PROGRAM)
    save_file({"gain": np.float32([2, 3, 4]), "unused": np.float32([0])}, "w.safetensors")


@pytest.fixture
def saved(rushlight):
    rushlight("compile", "p.mlir", "--parameters=w.safetensors", "--weights=inline", "-o", "p.rush")
    return Path("p.rush")


def read_manifest(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data, 16)
    return json.loads(data[24 : 24 + length]), data[(24 + length + 63) // 64 * 64 :]


def write_manifest(path, manifest, sections):
    text = json.dumps(manifest).encode()
    header = b"\x89RUSH\r\n\x1a" + struct.pack("<IIQ", 1, zlib.crc32(text), len(text)) + text
    path.write_bytes(header + bytes(-len(header) % 64) + sections)


def test_runs_without_compiling(rushlight, saved):
    Path("p.mlir").unlink()
    Path("w.safetensors").unlink()
    env = os.environ | NO_COMPILER
    assert SCALED in rushlight("run", saved, *SCALE, env=env).stdout
    assert "2xf32=9 16" in rushlight("run", saved, *SQUARE, env=env).stdout
    assert (
        json.loads(rushlight("bench", saved, *SQUARE, "--json", "--runs=2", env=env).stdout)["runs"]
        == 2
    )
    assert "one of: scale, square" in rushlight("run", saved, status=1).stderr


def test_weights_stay_outside_by_default(rushlight):
    rushlight("compile", "p.mlir", "-o", "p.rush")
    assert (
        "weight 'gain' (f32[3]) is missing" in rushlight("run", "p.rush", *SCALE, status=1).stderr
    )
    assert SCALED in rushlight("run", "p.rush", *SCALE, "--parameters=w.safetensors").stdout


def test_weights_move_out_and_can_be_overridden(rushlight, saved):
    assert (
        "would lose"
        in rushlight("compile", saved, "--weights=external", "-o", saved, status=2).stderr
    )
    rushlight(
        "compile", saved, "--weights=external", "--externalize=out.safetensors", "-o", "q.rush"
    )
    assert sorted(load_file("out.safetensors")) == ["gain", "literal.0"]
    assert SCALED in rushlight("run", "q.rush", *SCALE, "--parameters=out.safetensors").stdout
    save_file({"gain": np.float32([1, 1, 1])}, "ones.safetensors")
    assert "=1 20 300" in rushlight("run", saved, *SCALE, "--parameters=ones.safetensors").stdout


def test_other_options_compile_from_the_source_inside(rushlight, saved):
    assert "=-5 -6" in rushlight("run", saved, "--function=negate", "--input=2xf32=5 6").stdout
    assert "=2 6 12" in rushlight("run", saved, *SCALE, "--return=%0").stdout
    assert SCALED in rushlight("run", saved, *SCALE, "-O0").stdout


def test_another_abi_is_rebuilt_with_the_saved_options(rushlight):
    rushlight("compile", "p.mlir", "--function=negate", "--input=2xi64", "-o", "p.rush")
    manifest, sections = read_manifest(Path("p.rush"))
    write_manifest(Path("p.rush"), manifest | {"build": {"abi": "another"}}, sections)
    rushlight("run", "p.rush", "--input=2xi64=5 6", env=os.environ | NO_COMPILER, status=1)
    rushlight("compile", "p.rush", "-o", "p.rush")
    done = rushlight("run", "p.rush", "--input=2xi64=5 6", env=os.environ | NO_COMPILER)
    assert "2xi64=-5 -6" in done.stdout


def test_a_file_of_the_first_release_still_runs(rushlight):
    flags = ["--function=scale", "--input=3xf32=1 2 3", "--input=2.0", "--cpu=host"]
    assert "3xf32=2 40 600" in rushlight("run", FORMAT_1, *flags).stdout
    assert "f32=101" in rushlight("run", FORMAT_1, "--function=count", "--cpu=host").stdout


def test_another_cpu_gets_a_message(rushlight):
    foreign = "x86-64-v3" if os.uname().machine == "aarch64" else "neoverse-v1"
    rushlight("compile", "p.mlir", "--function=square", f"--cpu={foreign}", "-o", "p.rush")
    assert "has another architecture" in rushlight("run", "p.rush", *SQUARE, status=1).stderr
    assert "=9 16" in rushlight("run", "p.rush", *SQUARE, "--cpu=host").stdout


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the features are those of x86")
def test_missing_features_are_named(rushlight, saved):
    manifest, sections = read_manifest(saved)
    assert "sse4.2" in manifest["build"]["features"]
    manifest["build"]["features"] += ["xop", "avx512f"]  # No CPU has both.
    write_manifest(saved, manifest, sections)
    message = rushlight("run", saved, *SQUARE, status=1).stderr
    assert "lacks xop" in message or "lacks avx512f" in message
    manifest["build"]["features"] = ["avx2048"]
    write_manifest(saved, manifest, sections)
    assert "may lack avx2048" in rushlight("run", saved, *SQUARE, status=1).stderr


@pytest.mark.parametrize(("dtype", "is_needed"), [("bf16", True), ("f32", False)])
def test_the_matrix_unit_is_needed_only_if_used(rushlight, dtype, is_needed):
    matrix = f"!torch.vtensor<[32,32],{dtype}>"
    Path("mm.mlir").write_text(
        f"func.func @main(%x: {matrix}) -> {matrix} {{\n"
        f"  %0 = torch.aten.mm %x, %x : {matrix}, {matrix} -> {matrix}\n"
        f"  return %0 : {matrix}\n}}"
    )
    rushlight("compile", "mm.mlir", "--cpu=sapphirerapids", "-o", "mm.rush")
    manifest, _ = read_manifest(Path("mm.rush"))
    assert ("amx-bf16" in manifest["build"]["features"]) == is_needed


def test_damage_is_reported(rushlight, saved):
    manifest, sections = read_manifest(saved)
    data = saved.read_bytes()
    parts = [manifest["source"]["section"], manifest["weights"][0]["section"]]
    parts += [manifest["build"][name] for name in ["plan", "literals", "code"]]
    for place in [12, 16, 40, *(len(data) - len(sections) + part["offset"] + 2 for part in parts)]:
        saved.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        assert "corrupt" in rushlight("run", saved, *SCALE, status=1).stderr
    for length in [10, 100, len(data) // 2, len(data) - 1]:
        saved.write_bytes(data[:length])
        assert "cut off" in rushlight("run", saved, *SCALE, status=1).stderr
    saved.write_bytes(data[:8] + b"\2" + data[9:])
    assert "format version 2" in rushlight("run", saved, *SCALE, status=1).stderr


def test_a_failure_keeps_the_old_files(rushlight, saved):
    before = saved.read_bytes()
    rushlight("compile", "p.mlir", "--weights=inline", "-o", saved, status=1)
    for victim in ["p.mlir", "w.safetensors"]:
        rushlight("compile", "p.mlir", "--parameters=w.safetensors", "-o", victim, status=2)
    assert (saved.read_bytes(), Path("p.mlir").read_text()) == (before, PROGRAM)


def test_a_second_run_uses_the_cache(rushlight):
    env = os.environ | NO_COMPILER
    rushlight("run", "p.mlir", *SQUARE, env=env, status=1)
    rushlight("run", "p.mlir", *SQUARE)
    assert "=9 16" in rushlight("run", "p.mlir", *SQUARE, env=env).stdout
    rushlight("bench", "p.mlir", *SQUARE, env=env, status=1)
    rushlight("run", "p.mlir", *SQUARE, "-O0", env=env, status=1)
    rushlight("run", "p.mlir", *SQUARE, env=env | {"RUSHLIGHT_CACHE_MB": "0"}, status=1)
    Path("p.mlir").write_text(PROGRAM.replace("mul.Tensor %x, %x", "div.Tensor %x, %x"))
    assert "=1 1" in rushlight("run", "p.mlir", *SQUARE).stdout


def test_a_damaged_entry_is_replaced(rushlight):
    rushlight("run", "p.mlir", *SQUARE)
    (entry,) = Path("cache").glob("llvmcache-*")
    data = entry.read_bytes()
    for damaged in [b"", data[:200], data[:-300] + bytes(byte ^ 1 for byte in data[-300:])]:
        entry.write_bytes(damaged)
        assert "=9 16" in rushlight("run", "p.mlir", *SQUARE).stdout
        rushlight("run", "p.mlir", *SQUARE, env=os.environ | NO_COMPILER)


def test_the_cache_evicts_its_oldest_entries_and_nothing_else(rushlight):
    Path("cache").mkdir()
    for age, name in enumerate(["llvmcache-new", "llvmcache-old", "notes.txt"], start=1):
        Path("cache", name).write_bytes(bytes(600_000))
        os.utime(Path("cache", name), (1000 / age, 1000 / age))
    rushlight("run", "p.mlir", *SQUARE, env=os.environ | {"RUSHLIGHT_CACHE_MB": "1"})
    names = {path.name for path in Path("cache").iterdir()} - {"llvmcache.timestamp"}
    assert len(names) == 3 and names > {"llvmcache-new", "notes.txt"}


def test_an_unsafe_or_unusable_cache_is_left_alone(rushlight):
    Path("cache").mkdir()
    Path("cache").chmod(0o777)
    rushlight("run", "p.mlir", *SQUARE)
    assert not list(Path("cache").iterdir())
    rushlight("run", "p.mlir", *SQUARE, env=os.environ | {"RUSHLIGHT_CACHE_DIR": "p.mlir/cache"})


def test_processes_share_the_cache(executable):
    command = [executable, "run", "p.mlir", *SQUARE]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(6)]
    assert all("=9 16" in process.communicate()[0] for process in processes)
    assert len(list(Path("cache").glob("llvmcache-*"))) == 1

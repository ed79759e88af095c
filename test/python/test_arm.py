"""Code for AArch64 gives PyTorch's results, under qemu-user."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import block_weights
import pytest
import quantized_weights
from conftest import BUILD, ROOT
from kernel_listing import list_schedules
from odd_programs import FUNCTIONS, TOLERANCES, byte_matmuls, packed_matmuls, record
from safetensors.torch import load_file, save_file

pytestmark = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and Path("/usr/aarch64-linux-gnu/include").exists()),
    reason="it needs qemu-user and libstdc++-12-dev-arm64-cross",
)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    sources = [ROOT / "test/arm/Runner.cpp", BUILD / "lib/Formats/Release.cpp"]
    sources += [*ROOT.glob("lib/Support/*.cpp"), *ROOT.glob("lib/Runtime/**/*.cpp")]
    sources += ROOT.glob("lib/Formats/*.cpp")
    objects = {path: folder / f"{path.stem}.o" for path in sources if path.stem != "Npz"}
    clang = ["clang++-22", "--target=aarch64-linux-gnu"]
    flags = ["-std=c++20", "-ffunction-sections", "-DFMT_HEADER_ONLY", "-idirafter/usr/include"]
    flags += [f"-I{ROOT}/include", f"-I{ROOT}/lib/Runtime"]
    with ThreadPoolExecutor(2) as pool:
        commands = [
            ["ccache", *clang, *flags, "-c", path, "-o", to] for path, to in objects.items()
        ]
        list(pool.map(subprocess.check_call, commands))
    link = ["-fuse-ld=lld", "-Wl,--gc-sections", *objects.values(), "-o", folder / "runner"]
    subprocess.check_call([*clang, *link])
    return folder / "runner"


def emulate(runner, rushlight, program, cpu, machine, *options):
    Path("p.mlir").write_text(program.text)
    save_file(program.weights, "weights.safetensors")
    save_file({str(index): each for index, each in enumerate(program.inputs)}, "in.safetensors")
    flags = ["--parameters=weights.safetensors", "--weights=inline", f"--cpu={cpu}"]
    rushlight("compile", "p.mlir", *flags, *options, "-o", "p.rush")
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", machine, runner]
    files = ["p.rush", "in.safetensors", "out.safetensors"]
    return subprocess.run([*command, *files], capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_results(runner, rushlight, function, sizes):
    program = record(function, sizes)
    done = emulate(runner, rushlight, program, "neoverse-n1", "neoverse-n1")
    assert done.returncode == 0, done.stderr
    assert not program.list_faults(load_file("out.safetensors"), **TOLERANCES)


@pytest.mark.parametrize(
    ("function", "cpu", "tiles"),
    [
        (byte_matmuls, "cortex-a53", "fma-tiles"),
        (byte_matmuls, "neoverse-v1", "i8-matrix-tiles"),
        (packed_matmuls, "neoverse-v1", "bf16-dot-tiles"),
    ],
)
def test_other_multiply_instructions(runner, rushlight, function, cpu, tiles):
    program = record(function, "symbolic")
    assert tiles in list_schedules(program, cpu)
    done = emulate(runner, rushlight, program, cpu, "max")
    assert done.returncode == 0, done.stderr
    assert not program.list_faults(load_file("out.safetensors"), rtol=0, atol=0)


@pytest.mark.parametrize("maker", [quantized_weights.q8_0, quantized_weights.q2_k])
def test_int8_activations(runner, rushlight, maker):
    program, cpu = quantized_weights.record(maker, [1, 3, 11], "unknown"), "neoverse-n1"
    assert "byte-products" in list_schedules(program, cpu, activations="int8")
    done = emulate(runner, rushlight, program, cpu, cpu, "--activations=int8")
    assert done.returncode == 0, done.stderr
    assert not program.list_faults(load_file("out.safetensors"), **quantized_weights.EXACT_SUMS)


def test_codes_from_a_table(runner, rushlight):
    program = block_weights.multiply(block_weights.Weight("IQ4_NL", 70, 96), 3)
    cpu = "neoverse-n1"
    assert "byte-products" in list_schedules(program, cpu, activations="int8")
    done = emulate(runner, rushlight, program, cpu, cpu, "--activations=int8")
    assert done.returncode == 0, done.stderr
    assert not program.list_faults(load_file("out.safetensors"), **block_weights.CLOSE)


def test_a_lesser_cpu_gets_a_message(runner, rushlight):
    done = emulate(runner, rushlight, record(FUNCTIONS[-1], "static"), "neoverse-v1", "neoverse-n1")
    assert done.returncode == 1 and "lacks" in done.stderr and "sve" in done.stderr

"""The installed tree and the Debian packages, used as docs/deploying.md says."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, unsanitized

pytestmark = unsanitized


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after installing, as a package's files are."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("librushlight_runtime.so"))


@pytest.fixture(scope="module")
def serve(prefix):
    (source,) = prefix.rglob("examples/serve")
    build = prefix.parent / "build"
    run("cmake", "-GNinja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    return build / "serve"


@pytest.fixture
def model(prefix, tmp_path, monkeypatch):
    """Compiles the example's program, and gives the tokens that it should go on with."""
    monkeypatch.chdir(tmp_path)
    tool = prefix / "bin/rushlight"
    flags = ["--random-weights", "-o", "model.rush", "--externalize=model.safetensors"]
    run(tool, "compile", shutil.copy(ROOT / "examples/transformer.mlir", "."), *flags)
    tokens = list(range(32))
    for _ in range(8):
        window = f"--input=32xi64={' '.join(map(str, tokens[-32:]))}"
        run(tool, "run", "model.rush", "--parameters=model.safetensors", window, "--output=@o.npy")
        tokens.append(np.load("o.npy").argmax())
    return f"forward: i64[32] -> f32[64]\n{' '.join(map(str, tokens[32:]))}\n"


def test_the_example_builds_with_cmake(serve, model):
    assert run(serve, "model.rush", "model.safetensors", env={}) == model
    assert "is missing" in run(serve, "model.rush", status=1)


def test_the_example_builds_with_pkg_config(prefix, library, model):
    found = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "rushlight", env=found))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, *prefix.rglob("serve.c"), *flags, "-o", "serve")
    libraries = {"LD_LIBRARY_PATH": str(library.parent)}
    assert run("./serve", "model.rush", "model.safetensors", env=libraries) == model


def test_the_library_is_small_and_stands_alone(library):
    assert library.stat().st_size < 2_000_000
    needed = run("ldd", library)
    assert "libc.so" in needed
    assert not any(name in needed for name in ["LLVM", "MLIR", "mpi", "python"])
    symbols = [line.split()[-2:] for line in run("nm", "--dynamic", library).splitlines()]
    exported = [name for kind, name in symbols if kind not in "UwA"]
    assert exported and all(name.startswith("rushlight") for name in exported)
    called = {name.partition("@")[0] for kind, name in symbols if kind == "U"}
    assert "mmap" in called
    assert not called & {"abort", "exit", "printf", "puts", "stderr", "_ZSt4cerr", "_ZSt4cout"}


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="it needs qemu-user"
)
def test_a_lesser_cpu_gets_a_message(prefix, serve, model):
    command = ["qemu-x86_64", "-cpu", "Nehalem", serve, "model.rush", "model.safetensors"]
    run(prefix / "bin/rushlight", "compile", "model.rush", "--cpu=x86-64-v3")
    assert "which lacks avx, avx2" in run(*command, status=1)
    run(prefix / "bin/rushlight", "compile", "model.rush", "--cpu=x86-64-v2")
    assert run(*command) == model


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="it needs dpkg-dev")
def test_debian_packages(tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", cwd=tmp_path)
    packages = {path.name.partition("_")[0]: path for path in tmp_path.glob("*.deb")}
    needs = {name: run("dpkg-deb", "--field", path, "Depends") for name, path in packages.items()}
    assert "libzip" in needs["librushlight-runtime"] and "llvm" not in needs["librushlight-runtime"]
    assert "libmlir" in needs["rushlight"] and "mpi" not in needs["rushlight"]
    for path in packages.values():
        run("dpkg-deb", "--extract", path, tmp_path / "root")
    assert run(tmp_path / "root/usr/bin/rushlight", "--version").startswith("rushlight 0.")
    assert Path(tmp_path / "root/usr/include/rushlight/rushlight.h").exists()

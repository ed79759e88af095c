"""The parts of the package, and its installation in new environments.

Each slow installation builds the whole project. RUSHLIGHT_WHEEL names a wheel that is built.
"""

import email
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, unsanitized

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
# The others download models.
EXAMPLE = next(example for example in EXAMPLES if "model.rush" in example and "llm" not in example)
LINEAR = ROOT / "examples/linear.mlir"
LIST_LIBRARIES = """
for line in open("/proc/self/maps"):
    print(line.split()[-1])
"""


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def list_exports(library):
    return [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()]


def measure_peak_mb(*command, **options):
    """A child inherits its parent's peak, so a new and small Python starts the command."""
    script = (
        "import os, sys; child = os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
        "_, status, usage = os.wait4(child, 0); print(usage.ru_maxrss); sys.exit(status != 0)"
    )
    return int(run(sys.executable, "-S", "-c", script, *command, **options).split()[-1]) / 1000


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_example_of_the_readme(tmp_path):
    exec(EXAMPLE, {})
    assert {path.name for path in tmp_path.iterdir()} == {"model.mlir", "model.rush"}


@unsanitized
def test_a_compiled_program_runs_without_the_compiler(executable):
    flags = ["--random-weights", "--random-inputs"]
    run(executable, "compile", LINEAR, "-o", "linear.rush")
    assert measure_peak_mb(executable, "run", "linear.rush", *flags) < 30

    Path("bin").mkdir()
    copy = shutil.copy(executable, "bin")
    shutil.copytree(
        BUILD / "lib/rushlight", "lib/rushlight", ignore=shutil.ignore_patterns("*-compiler.so")
    )
    assert "64x512xf32=" in run(copy, "run", "linear.rush", *flags)
    assert "the compiler cannot be loaded" in run(copy, "run", LINEAR, *flags, status=1)


def test_importing_loads_nothing_large():
    libraries = run(sys.executable, "-c", f"import rushlight{LIST_LIBRARIES}")
    assert "librushlight-base" in libraries
    assert not re.search("librushlight-compiler|libLLVM|libtorch", libraries)


def test_the_compiler_exports_one_symbol():
    assert list_exports(BUILD / "lib/rushlight/librushlight-compiler.so") == ["rushlightCompiler"]


class Installation:
    """A new environment, in which nothing of the build or of the system's tools can be found."""

    def __init__(self, folder, python, package):
        self.folder, self.base, self.package = folder, python, package
        self.outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run(python, "-m", "venv", folder, env=self.outside)
        self.install(package)
        (self.packages,) = folder.glob("lib/python*/site-packages")

    def install(self, *packages):
        run(self.folder / "bin/pip", "install", "--no-compile", *packages, env=self.outside)

    def borrow_torch(self):
        """The packages of the base Python come after our own."""
        script = "import sysconfig; print(sysconfig.get_path('purelib'))"
        (self.packages / "borrowed.pth").write_text(run(self.base, "-c", script))

    @property
    def variables(self):
        hidden = {"PATH": str(self.folder / "bin"), "LD_LIBRARY_PATH": ""}
        return self.outside | hidden | {"RUSHLIGHT_CACHE_MB": "0"}

    def run(self, *command, **options):
        return run(*command, env=self.variables, **options)

    def check_examples(self):
        shutil.copy(LINEAR, ".")
        self.run("rushlight", "compile", "linear.mlir", "-o", "linear.rush")
        command = ["rushlight", "run", "linear.rush", "--random-weights", "--random-inputs"]
        assert "64x512xf32=" in self.run(*command)
        assert measure_peak_mb(*command, env=self.variables) < 30
        assert "func.func @main" in self.run("rushlight-opt", "linear.mlir")
        script = (
            "import numpy, rushlight; program = rushlight.load('linear.mlir', random_weights=1)"
        )
        script += f"\nprogram(numpy.ones((64, 256), 'f4')){LIST_LIBRARIES}"
        libraries = self.run("python", "-c", script)
        assert str(self.packages / "rushlight/lib/rushlight/librushlight-compiler.so") in libraries
        assert not re.search("libLLVM|libMLIR", libraries)

        self.borrow_torch()
        self.install("rushlight[llm]")
        for example in EXAMPLES:
            self.run("python", "-c", example)


@pytest.fixture(scope="module")
def wheel():
    if "RUSHLIGHT_WHEEL" in os.environ:
        return Path(os.environ["RUSHLIGHT_WHEEL"])
    run(ROOT / "scripts/wheel")
    return max(ROOT.glob("dist/*.whl"), key=os.path.getmtime)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("installed"), sys.executable, wheel)
    installation.borrow_torch()
    return installation


@pytest.mark.slow
def test_the_wheel_runs_the_examples(wheel, tmp_path):
    Installation(tmp_path / "env", sys.executable, wheel).check_examples()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba finds the newest Python")
def test_the_wheel_runs_the_examples_on_the_newest_python(wheel, tmp_path):
    script = 'source scripts/setup.sh && install_newest && echo "$newest" >&2'
    newest = Path(run("bash", "-c", script, cwd=ROOT).splitlines()[-1])
    Installation(tmp_path / "env", newest / "bin/python", wheel).check_examples()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["git", "sdist"])
def test_a_build_from_source_runs_the_examples(source, request, tmp_path):
    package = f"git+file://{ROOT}"
    if source == "sdist":
        wheel = request.getfixturevalue("wheel")
        package = wheel.with_name(f"{wheel.name.partition('-cp')[0]}.tar.gz")
    Installation(tmp_path / "env", sys.executable, package).check_examples()


@pytest.mark.slow
def test_what_the_wheel_holds(wheel, installed):
    assert "-cp311-abi3-manylinux_2_34_" in wheel.name
    assert wheel.stat().st_size <= 45e6
    names = zipfile.ZipFile(wheel).namelist()
    package = installed.packages / "rushlight"
    sources = ROOT / "python/rushlight"
    for pattern in ["*.py", "*.pyi", "py.typed"]:
        wanted = {path.relative_to(sources) for path in sources.rglob(pattern)}
        assert wanted == {path.relative_to(package) for path in package.rglob(pattern)}

    (information,) = installed.packages.glob("rushlight-*.dist-info")
    metadata = email.message_from_string((information / "METADATA").read_text())
    assert metadata["License-Expression"] and "# Rushlight" in metadata.get_payload()
    notices = " ".join(path.name for path in information.glob("licenses/bundled/*"))
    added = re.findall(r"rushlight\.libs/(lib\w+)", " ".join(names))
    assert "libzip" in added
    for name in [*added, "llvm", "mlir", "lld", "nanobind", "cli11", "json", "onnx"]:
        assert name.replace("libcrypto", "libssl") in notices

    for binary in [*package.rglob("*.so"), *package.glob("bin/*")]:
        assert not re.search(
            "llvm|mlir|3lld|protobuf", " ".join(list_exports(binary)), re.IGNORECASE
        )


# Each compiles something with its own LLVM or MLIR, or reads a model with its own protobuf.
USERS_OF_LLVM = {
    "rushlight": f"""
import numpy, rushlight
program = rushlight.load({str(LINEAR)!r}, random_weights=True)
assert program(numpy.ones((64, 256), "f4")).any()
""",
    "triton": """
import triton, triton.language as tl
@triton.jit
def fill(out):
    tl.store(out, 1.0)
source = triton.compiler.ASTSource(fill, {"out": "*fp32"})
target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
assert "st.global" in triton.compile(source, target=target).asm["ptx"]
""",
    "jax": """
import jax
assert jax.jit(lambda x: x * x + 1)(3.0) == 10
""",
    "onnx": """
import numpy, onnx.parser, onnxruntime, rushlight
text = '<ir_version: 9, opset_import: ["": 18]> net (float[2] x) => (float[2] y) { y = Neg(x) }'
onnx.save(onnx.parser.parse_model(text), "model.onnx")
x = numpy.ones(2, "f4")
(expected,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
assert (rushlight.load("model.onnx")(x) == expected).all()
""",
    "iree": """
from iree.compiler import ir
assert "func.func" in str(ir.Module.parse("func.func @f() { return }", ir.Context()))
""",
}


@pytest.mark.slow
def test_the_wheel_works_beside_other_copies_of_llvm(installed, tmp_path):
    installed.install("jax", "iree-base-compiler", "triton")
    # Between them, the two orders have each pair both ways round.
    for order in [list(USERS_OF_LLVM), list(reversed(USERS_OF_LLVM))]:
        script = f"import os; os.environ['TRITON_CACHE_DIR'] = {str(tmp_path / order[0])!r}"
        script += "".join(USERS_OF_LLVM[name] for name in [*order, "rushlight"])
        Path("script.py").write_text(script)
        installed.run("python", "script.py")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_the_wheel_uses_mpi_where_there_is_one(installed):
    import sharded
    from test_ranks import spell

    Path("p.mlir").write_text(sharded.make_text(2))
    command = [installed.folder / "bin/rushlight", "run", "p.mlir", "--random-weights"]
    command += ["--input=3xi64=1 0 3", "--random-inputs"]
    assert run(*spell([2, *command]), env=installed.outside) == installed.run(*command)

    # An empty file hides the machine's library.
    Path("libmpi.so.40").touch()
    rank = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "LD_LIBRARY_PATH": "."}
    assert "Open MPI cannot be loaded" in run(*command, env=installed.variables | rank, status=1)

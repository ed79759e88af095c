"""`rushlight.load`, and how arrays cross into a program and back."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import rushlight

PROGRAM = """
!matrix = !torch.vtensor<[?,3],f32>
!row = !torch.vtensor<[3],f32>

func.func @scale(%x: !matrix, %factor: !torch.float) -> !matrix {
  %w = torch.vtensor.literal(dense_resource<gain> : tensor<3xf32>) : !row
  %0 = torch.aten.mul.Tensor %x, %w : !matrix, !row -> !matrix
  %1 = torch.aten.mul.Scalar %0, %factor : !matrix, !torch.float -> !matrix
  return %1 : !matrix
}

func.func @accumulate(%total: !torch.tensor<[?,3],f32>, %x: !matrix) -> (!torch.int, !torch.none) {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %none = torch.constant.none
  %0 = torch.aten.add_.Tensor %total, %x, %one : !torch.tensor<[?,3],f32>, !matrix, !torch.int
      -> !torch.tensor
  %rows = torch.aten.size.int %x, %zero : !matrix, !torch.int -> !torch.int
  return %rows, %none : !torch.int, !torch.none
}

func.func private @identity(%x: !torch.tensor) -> !torch.tensor {
  return %x : !torch.tensor
}

func.func private @count() -> !torch.tensor<[3],f32> {
  %w = torch.tensor.literal(dense_resource<gain> : tensor<3xf32>) : !torch.tensor<[3],f32>
  %one = torch.constant.int 1
  %0 = torch.aten.add_.Scalar %w, %one, %one : !torch.tensor<[3],f32>, !torch.int, !torch.int
      -> !torch.tensor<[3],f32>
  return %0 : !torch.tensor<[3],f32>
}

func.func private @peek() -> !torch.tensor<[3],f32> {
  %w = torch.tensor.literal(dense_resource<gain> : tensor<3xf32>) : !torch.tensor<[3],f32>
  return %w : !torch.tensor<[3],f32>
}
"""
GAIN = np.float32([2, 3, 4])
X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.mlir").write_text(PROGRAM)
    save_file({"gain": GAIN}, "w.safetensors")


@pytest.fixture
def program():
    return rushlight.load("p.mlir", parameters="w.safetensors")


def test_gives_the_kind_of_array_that_it_gets(program):
    result = program.scale(X, 2)
    assert type(result) is np.ndarray and np.array_equal(result, X * GAIN * 2)
    result = program["scale"](factor=2.0, x=torch.tensor(X, requires_grad=True))
    assert type(result) is torch.Tensor and np.array_equal(result, X * GAIN * 2)


def test_describes_its_functions(program):
    x, factor = program.scale.inputs
    assert (x.name, x.dtype, x.sizes[1], factor.name, factor.kind) == (
        "x",
        "float32",
        3,
        "factor",
        "scalar",
    )
    assert program.scale.outputs[0].sizes == x.sizes
    assert [each.is_written for each in program.accumulate.inputs] == [True, False]
    assert not hasattr(program, "absent")
    with pytest.raises(rushlight.Error, match="select one of: scale, accumulate"):
        program(X)


@pytest.mark.parametrize("dtype", [*"?BbhiqefdFD", ml_dtypes.bfloat16])
def test_every_dtype_crosses(program, dtype):
    result = program.identity(X.astype(dtype))
    assert result.dtype == dtype and np.array_equal(result, X.astype(dtype))


def test_torch_bfloat16_and_lazy_signs(program):
    z = torch.randn(3, dtype=torch.complex64)
    for x in [torch.randn(2, 3).bfloat16().T, z.conj(), z.conj().imag]:
        torch.testing.assert_close(program.identity(x), x, rtol=0, atol=0)


def test_any_strides_are_read(program):
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 3)
    repeated = np.broadcast_to(X[0], (5, 3))
    for x in [X[::-1], X[::2, ::-1], np.asfortranarray(X), repeated, unaligned, X[:0]]:
        assert np.array_equal(program.scale(x, 1.0), x * GAIN)


def test_written_inputs_are_updated_where_they_lie(program):
    whole = np.zeros((4, 6), np.float32)
    assert program.accumulate(whole[:, ::2], X) == (4, None)
    assert np.array_equal(whole[:, ::2], X) and not whole[:, 1::2].any()
    total = torch.ones(4, 3)
    program.accumulate(total, X)
    assert np.array_equal(total, X + 1) and total._version == 1


def test_results_belong_to_the_caller(program):
    first = program.scale(X, 1.0)
    assert not np.shares_memory(program.identity(X), X)
    for _ in range(3):
        program.scale(X, 5.0)
    del program
    assert np.array_equal(first, X * GAIN)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.scale(X.astype(np.float64), 1.0), "the dtype differs"),
        (lambda p: p.scale(X.astype(np.uint32), 1.0), "dtype uint32, which is not supported"),
        (lambda p: p.scale(X.astype(">f4"), 1.0), "dtype >f4"),
        (lambda p: p.scale(X.T, 1.0), "dimension 1 is 4 and must be 3"),
        (lambda p: p.scale(X.tolist(), 1.0), r"input 0 \(x\) of 'scale' must be an array"),
        (lambda p: p.scale(torch.empty(4, 3, device="meta"), 1.0), r"input 0 \(x\)"),
        (lambda p: p.scale(torch.ones(4, 3).to_sparse(), 1.0), "not a dense tensor"),
        (lambda p: p.scale(X, "1"), "must be a float"),
        (lambda p: p.scale(X), "'factor' is missing"),
        (lambda p: p.scale(X, 1.0, 2), "got 3 inputs"),
        (lambda p: p.scale(X, 1.0, x=X), "given twice"),
        (lambda p: p.scale(X, gain=1.0), "no input 'gain'"),
        (lambda p: p.accumulate(np.frombuffer(bytes(48), "f4").reshape(4, 3), X), "read-only"),
        (lambda p: p.accumulate(torch.zeros(3).expand(4, 3), X), "share memory"),
        (lambda p: p.accumulate(X[1:], X[:3]), "overlaps input 1"),
        (lambda p: p.save("w.safetensors"), "would overwrite"),
        (lambda _: rushlight.load("p.mlir"), r"weight 'gain' \(f32\[3\]\) is missing"),
        (lambda _: rushlight.load("p.mlir", {"gain": np.ones(3)}), r"it is f64\[3\]"),
        (lambda _: rushlight.load("p.mlir", {"gain": GAIN}, threads=0), "threads must be"),
        (lambda _: rushlight.load("p.mlir", thread=1), "no option 'thread'"),
        (lambda _: rushlight.load("absent.mlir"), "cannot read 'absent.mlir'"),
        (lambda _: rushlight.load("w.safetensors"), "error: "),
    ],
)
def test_faults_are_named(program, call, message):
    with pytest.raises(rushlight.Error, match=message):
        call(program)


def test_flags_are_keywords():
    flags = {"function": "scale", "returns": "%0", "optimize": False, "threads": 1}
    assert np.array_equal(rushlight.load("p.mlir", ["w.safetensors"], **flags)(X, 9.0), X * GAIN)
    first, again, other = (
        rushlight.load("p.mlir", random_weights=n).scale(X, 1.0) for n in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_state_is_private_and_shared_among_functions():
    gain = GAIN.copy()
    program = rushlight.load("p.mlir", {"gain": gain}, function="count")
    peek = program.peek
    program(), program()
    assert np.array_equal(peek(), GAIN + 2) and np.array_equal(gain, GAIN)
    with pytest.raises(rushlight.Error, match="would lose the state"):
        program["scale"]


def test_saves_weights_outside_unless_asked(program):
    program.save("outside.rush")
    program.save("inside.rush", weights="inline")
    with pytest.raises(rushlight.Error, match="is missing"):
        rushlight.load("outside.rush")
    for loaded in [rushlight.load("outside.rush", {"gain": GAIN}), rushlight.load("inside.rush")]:
        assert np.array_equal(loaded.scale(x=X, factor=1.0), X * GAIN)
    with pytest.raises(rushlight.Error, match="would lose"):
        loaded.save("inside.rush", weights="external")


def test_threads_call_at_once(program):
    def work(rows):
        x = np.random.default_rng(rows).random((rows, 3), np.float32)
        return all(np.array_equal(program.scale(x, 2.0), x * GAIN * 2) for _ in range(100))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, [1, 7, 100, 999, 5000, 20000, 3, 64]))


def test_calls_release_the_gil(program):
    total, x = np.zeros((1_000_000, 3), np.float32), np.ones((1_000_000, 3), np.float32)
    accumulate, interval = program.accumulate, sys.getswitchinterval()
    worker = threading.Thread(target=lambda: [accumulate(total, x) for _ in range(200)])
    sys.setswitchinterval(1000)  # Now the worker runs to its end unless it lets go by itself.
    try:
        worker.start()
        seen = total[-1, -1]
    finally:
        sys.setswitchinterval(interval)
        worker.join()
    assert seen < 200 and total[-1, -1] == 200


def test_needs_no_torch():
    script = (
        "import sys; sys.modules['torch'] = None; import numpy, rushlight;"
        "print(rushlight.load('p.mlir', 'w.safetensors').scale(numpy.ones((1, 3), 'f4'), 2))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[4. 6. 8.]]\n"


def test_ctrl_c_stops_a_compilation():
    ops = "\n".join(
        f"%{n + 1} = torch.aten.{'sin' if n % 3 else 'exp'} %{n} : !t -> !t" for n in range(60_000)
    )
    header = "!t = !torch.vtensor<[?],f32>\nfunc.func @main(%0: !t) -> !t"
    Path("long.mlir").write_text(f"{header} {{\n{ops}\nreturn %60000 : !t\n}}")
    # A background job starts with the signal ignored.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "import rushlight; print(flush=True); rushlight.load('long.mlir')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | {"RUSHLIGHT_CACHE_DIR": "cache"}
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as child:
        child.stdout.readline()
        while not Path("cache").exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.stderr.read()
    assert child.returncode == -signal.SIGINT and not list(Path("cache").iterdir())


def test_compiling_leaves_the_signal_handlers_alone():
    script = """
import signal, sys, rushlight
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
rushlight.load(sys.argv[1], random_weights=True, cache=False)
signal.raise_signal(signal.SIGUSR1)
"""
    program = Path(__file__).parents[2] / "examples/transformer.mlir"
    environment = os.environ | {"PYTHONPATH": str(Path(rushlight.__file__).parents[1])}
    output = subprocess.check_output([sys.executable, "-c", script, program], env=environment)
    assert output == b"handled\n"

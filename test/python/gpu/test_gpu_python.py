"""Programs on a GPU from Python, without PyTorch's CUDA tensors."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import simulator
import torch
from simulator import on_simulator  # noqa: F401

import rushlight
from rushlight import DeviceArray

TEXT = """!t = !torch.vtensor<[?,3],f32>
!m = !torch.tensor<[4,3],f32>
!v = !torch.vtensor<[4,3],f32>
func.func @forward(%x: !t, %total: !m) -> !t {
  %0 = torch.aten.neg %x : !t -> !t
  %1 = torch.copy.to_vtensor %total : !v
  %2 = torch.aten.abs %1 : !v -> !v
  torch.overwrite.tensor.contents %2 overwrites %total : !v, !m
  return %0 : !t
}
"""
X = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "program.mlir"
    path.write_text(TEXT)
    return path


@pytest.fixture
def program(path):
    return rushlight.load(path, device="cuda")


def test_numpy_arrays_go_there_and_back(program):
    total = -X[:4].T.copy().T
    assert np.array_equal(program(X[::2], total), -X[::2]) and np.array_equal(total, X[:4])
    assert simulator.read_counters().launches > 0
    assert np.array_equal(copy.deepcopy(program)(X, total), -X)


def test_device_arrays_stay_there(program):
    x, total = DeviceArray.from_host(X), DeviceArray.from_host(-X[:4])
    simulator.reset_counters()
    result = program(x, total)
    counters = simulator.read_counters()
    assert counters.bytes_to_host == counters.bytes_to_device == counters.synchronizations == 0
    assert (result.shape, result.dtype, result.device) == ((5, 3), "float32", "cuda:0")
    assert np.array_equal(result.numpy(), -X) and np.array_equal(total.numpy(), X[:4])
    # The one starts at an odd address, and the others are the host's.
    for given, expected in [(x[1:], X[1:]), (X, X), (X[:0], X[:0])]:
        assert np.array_equal(program(given, total).numpy(), -expected)


def test_rows_of_a_device_array():
    array, mirror = DeviceArray.from_host(X), X.copy()
    kept = array[-1].copy()
    array[1:], mirror[1:] = array[:-1], X[:-1]
    array[0], mirror[0] = kept, X[-1]
    array[2].clear()
    mirror[2] = 0
    assert np.array_equal(array.numpy(), mirror)
    assert not DeviceArray.zeros((3, 5), "int64").numpy().any()
    for index, fault in [(5, IndexError), (slice(0, 4, 2), IndexError), ((0, 1), TypeError)]:
        with pytest.raises(fault):
            array[index]
    with pytest.raises(rushlight.Error, match=r"f32\[2, 3\] on cuda:0 cannot take f32\[3\]"):
        array[:2] = kept
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(array)


class Foreign:
    """An array of another library's, whose `__dlpack__` is old enough to take only a stream."""

    def __init__(self, array):
        self.array, self.streams = DeviceArray.from_host(array), []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=-1)


def test_other_libraries_are_told_the_stream_and_waited_for(program):
    x, total = Foreign(X), DeviceArray.from_host(X[:4])
    simulator.reset_counters()
    result = program(x, total)
    assert x.streams == [1] and simulator.read_counters().launches > 0
    assert np.array_equal(result.numpy(), -X)
    with pytest.raises(rushlight.Error, match="read-only"):
        program(x, Foreign(X[:4]))


def test_inputs_on_the_wrong_device(path, program):
    x, total = DeviceArray.from_host(X), DeviceArray.from_host(X[:4])
    for function, inputs, message in [
        (
            program,
            (torch.from_numpy(X), total),
            r"\(x\) .* is on cpu, but the program is on cuda:0",
        ),
        (program, (x, X[:4].copy()), r"\(total\) .* is written, so it must be on cuda:0"),
        (program, (total[1:], total), "overlaps"),
        (rushlight.load(path), (x, total), "is on cuda:0, but must be in the CPU's memory"),
    ]:
        with pytest.raises(rushlight.Error, match=message):
            function(*inputs)
    assert simulator.read_counters().launches == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"device": 0}, "device must be a name"),
        ({"device": "tpu"}, "tpu"),
        ({"device": "cuda:7"}, "cuda:7"),
        ({"gpu": 80}, "gpu must be an architecture"),
        ({"gpu": "sm_75"}, "sm_80"),
        ({"device": "cuda", "tf32": "yes"}, "tf32 must be True or False"),
    ],
)
def test_bad_options(path, flags, message):
    with pytest.raises(rushlight.Error, match=message):
        rushlight.load(path, **flags)


def test_saving_for_another_target(path, program, tmp_path):
    total = X[:4].copy()
    rushlight.load(path).save(tmp_path / "gpu.rush", gpu="sm_80", tf32=True)
    program.save(tmp_path / "cpu.rush", device="cpu")
    assert np.array_equal(rushlight.load(tmp_path / "cpu.rush")(X, total), -X)
    assert simulator.read_counters().launches == 0
    options = rushlight._native.Session.open(str(tmp_path / "gpu.rush")).options
    assert (options.gpu, options.allows_tf32) == ("sm_80", True)
    assert np.array_equal(rushlight.load(tmp_path / "gpu.rush")(X, total), -X)
    assert simulator.read_counters().launches > 0


WITHOUT_A_GPU = """
import sys, numpy as np, rushlight

program = rushlight.load(sys.argv[1], gpu="sm_90")
program.save(sys.argv[2])
print(program)
program(*np.zeros((2, 4, 3), "f4"))
"""


def test_compiling_needs_no_gpu(path, tmp_path):
    command = [sys.executable, "-c", WITHOUT_A_GPU, path, tmp_path / "program.rush"]
    environment = simulator.environment(gpus=0)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "forward(x: float32" in done.stdout and (tmp_path / "program.rush").exists()
    assert "rushlight.Error" in done.stderr and "GPU" in done.stderr.splitlines()[-1]

"""Tensor files as their own libraries save them read the same as clean ones."""

import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

PROGRAM = """
!weight = !torch.vtensor<[130,257,3],f32>
func.func @echo(%x: !torch.tensor) -> !torch.tensor {
  return %x : !torch.tensor
}
func.func @weigh() -> !weight {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<130x257x3xf32>) : !weight
  return %w : !weight
}
"""
# Large enough to be mapped, where it is aligned.
ARRAY = np.arange(130 * 257 * 3, dtype="f4").reshape(130, 257, 3)
WEIGH = ["run", "p.mlir", "--function=weigh", "--output=@out.npy"]


@pytest.fixture(autouse=True)
def program(rushlight):
    Path("p.mlir").write_text(PROGRAM)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2", ">i8", ">c8", "?"])
@pytest.mark.parametrize(("order", "version"), [("C", 2), ("F", 1), ("F", 3)])
def test_npy(rushlight, dtype, order, version):
    array = np.array(ARRAY % 1000 * (1 + 2j if "c" in dtype else 1), dtype, order=order)
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
    rushlight("run", "p.mlir", "--function=echo", "--input=@in.npy", "--output=@out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), array)


def write_unaligned(path):
    entry = {"dtype": "F32", "shape": ARRAY.shape, "data_offsets": [0, ARRAY.nbytes]}
    header = json.dumps({"w": entry}).encode()
    header += b" " * (5 - len(header) % 4)
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + ARRAY.tobytes())


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("w.npz", lambda path: np.savez(path, w=ARRAY, unused=np.array([None]))),
        ("w.npz", lambda path: np.savez_compressed(path, w=np.array(ARRAY, ">f4", order="F"))),
        ("w.safetensors", lambda path: save_file({"w": ARRAY}, path, {"format": '"[{'})),
        ("w.safetensors", write_unaligned),
    ],
)
def test_weights(rushlight, name, write):
    write(name)
    rushlight(*WEIGH, f"--parameters={name}")
    np.testing.assert_array_equal(np.load("out.npy"), ARRAY)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(
    "write",
    [
        lambda file: pickle.dump({"w": Trap()}, file),
        lambda file: torch.save({"w": Trap()}, file),
        lambda file: torch.save({"w": Trap()}, file, _use_new_zipfile_serialization=False),
        lambda file: np.savez(file, w=np.array([Trap()])),
    ],
)
def test_pickles_are_never_loaded(rushlight, write):
    with open("w.bin", "wb") as file:
        write(file)
    assert "never loaded" in rushlight(*WEIGH, "--parameters=w.bin", status=1).stderr
    assert not Path("sprung").exists()

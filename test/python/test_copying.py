"""Programs under `pickle` and `copy.deepcopy`."""

import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import rushlight

each_way = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)

TEXT = """
!pair = !torch.vtensor<[2],f32>
func.func @scale(%x: !pair) -> !pair {
  %w = torch.vtensor.literal(dense_resource<gain> : tensor<2xf32>) : !pair
  %0 = torch.aten.mul.Tensor %x, %w : !pair, !pair -> !pair
  return %0 : !pair
}
func.func private @later(%x: !torch.tensor) -> !torch.tensor {
  %w = torch.vtensor.literal(dense_resource<other> : tensor<2xf32>) : !pair
  %0 = torch.aten.mul.Tensor %x, %w : !torch.tensor, !pair -> !torch.tensor
  return %0 : !torch.tensor
}
"""


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([10.0]))

    def forward(self, step):
        self.total += step
        return {"total": self.total * 1}


@each_way
def test_a_copy_has_the_weights_of_every_function(duplicate, tmp_path):
    Path(tmp_path / "p.mlir").write_text(TEXT)
    save_file({"gain": np.float32([2, 3]), "other": np.float32([5, 7])}, tmp_path / "w")
    other = duplicate(rushlight.load(tmp_path / "p.mlir", tmp_path / "w", threads=1))
    with pytest.raises(rushlight.Error, match="would overwrite"):
        other.save(tmp_path / "w")
    for name in ("p.mlir", "w"):
        (tmp_path / name).unlink()
    ones = np.float32([1, 1])
    assert other(x=ones).tolist() == [2, 3]
    assert duplicate(other.later)(ones).tolist() == [5, 7]


@each_way
def test_a_copy_has_a_state_of_its_own(duplicate):
    step = torch.ones(1)
    program = rushlight.compile(Counter(), (step,))
    other = duplicate(program)
    assert [program(step)["total"].item() for _ in range(2)] == [11, 12]
    assert other(step=step)["total"].item() == 11
    with pytest.raises(rushlight.Error, match="would lose the state"):
        duplicate(program)


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


@each_way
def test_a_copy_returns_the_same_classes(duplicate):
    pair = Pair(torch.ones(1), torch.zeros(1))
    program = rushlight.compile(lambda given: Pair(given.right + 2, given.left * 3), (pair,))
    assert duplicate(program)(pair) == Pair(torch.tensor([2.0]), torch.tensor([3.0]))

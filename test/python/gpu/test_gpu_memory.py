"""How a GPU's memory is shared with other libraries."""

import subprocess
import sys

import numpy as np
import pytest
import simulator
from simulator import on_simulator  # noqa: F401
from torch_simulation import make_environment, needs_stand_in

import rushlight
from rushlight import DeviceArray

NEGATE = """!t = !torch.vtensor<[5],f32>
func.func @forward(%x: !t) -> !t {
  %0 = torch.aten.neg %x : !t -> !t
  return %0 : !t
}
"""


def test_only_what_another_library_has_seen_is_not_reused(tmp_path):
    (tmp_path / "negate.mlir").write_text(NEGATE)
    program = rushlight.load(tmp_path / "negate.mlir", device="cuda")
    x = DeviceArray.from_host(np.ones(5, "f4"))

    def count_allocations(use):
        use(program(x))
        simulator.reset_counters()
        for _ in range(4):
            use(program(x))
        return simulator.read_counters().allocations

    assert count_allocations(program) == 0
    assert count_allocations(lambda result: result[1:].__dlpack__(stream=1)) >= 3


BESIDE_TORCH = """
import torch, rushlight

torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
assert torch.cuda.memory_reserved() == 30 << 20
rushlight.DeviceArray.zeros((20 << 20,), "uint8")
assert torch.cuda.memory_reserved() == 0
"""


@pytest.mark.slow
@needs_stand_in
def test_a_shortage_empties_the_cache_of_pytorch():
    command = [sys.executable, "-c", BESIDE_TORCH]
    subprocess.run(command, env=make_environment(memory=40 << 20), check=True)

"""The functions that have vector forms of their own, over the whole range of f32."""

import pytest
import torch
from harness import Program


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf"])
def test_within_a_few_units_in_the_last_place(name):
    every_magnitude = torch.arange(0, 0x7F800001, 1021, dtype=torch.int32).view(torch.float32)
    turns = torch.arange(100_000) * (torch.pi / 2)
    x = torch.cat([every_magnitude, turns, torch.tensor([1, torch.inf, torch.nan])])
    x = torch.cat([x, -x])
    done, saved = Program(getattr(torch, name), x).run()
    assert done.returncode == 0, done.stderr
    expected = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(saved["0"], expected, rtol=6e-7, atol=2.0**-149, equal_nan=True)

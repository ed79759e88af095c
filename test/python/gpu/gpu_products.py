"""Runs matmuls and convolutions on the simulator, and looks at how they ran.

Operands are small whole numbers unless a test says otherwise, so every order of summing gives the
same bits, and results are compared exactly.
"""

import re
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
import simulator
import torch
from gpu_harness import list_steps


def some(quick, others):
    """Parameters, of which only the first run by default."""
    return [
        *quick,
        *(pytest.param(each, marks=pytest.mark.slow) for each in others if each not in quick),
    ]


def whole(*sizes, dtype=torch.float32):
    return torch.randint(0 if dtype == torch.uint8 else -3, 4, sizes).to(dtype)


def run(program, *flags):
    """The tensors that the program gives, and the simulator's counters."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "counters"
        with patch.dict("os.environ", simulator.environment(counters=file)):
            done, saved = program.run("--device=cuda", *flags)
        assert done.returncode == 0, done.stderr
        return saved, simulator.read_counters(file)


def check(program, *steps, flags=(), rtol=0, atol=0):
    """Each of `steps` is a pattern that some step matches. Returns the counters."""
    saved, counters = run(program, *flags)
    faults = program.list_faults(saved, rtol=rtol, atol=atol)
    listed = list_steps(program) if steps or faults else ""
    assert not faults, "\n".join([*faults, listed])
    assert [step for step in steps if not re.search(step, listed)] == [], listed
    return counters


def add_up(counters, form):
    """The counters of the kernels of one form."""
    total = simulator.KernelCounters()
    for name, kernel in counters.kernels.items():
        if form in name:
            total.counts.update(kernel.counts)
    assert total.launches > 0
    return total

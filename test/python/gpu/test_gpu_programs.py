"""A slice of the CPU's suites, and small models, on the simulator. See harness.py for the rest."""

import zlib

import pytest
import torch
from gpu_harness import harness_on_simulator  # noqa: F401
from harness import Program
from random_programs import try_seed
from test_models import make_bert, make_resnet
from test_ops import CASES


def mark_all_but(one_in, names):
    return [
        pytest.param(name, marks=pytest.mark.slow if zlib.crc32(name.encode()) % one_in else ())
        for name in names
    ]


@pytest.mark.parametrize("name", mark_all_but(48, CASES))
def test_ops(name):
    function, sizes, tolerances = CASES[name]
    torch.manual_seed(0)
    program = Program(function, sizes=sizes)
    if "complex128" in name:  # The command's files cannot hold those.
        for optimize in (True, False):
            assert program.list_faults(program.run_here(optimize), **tolerances) == []
    else:
        program.compare(**tolerances)
        program.compare("-O0", **tolerances)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, tmp_path):
    assert try_seed(seed, tmp_path) is None


@pytest.mark.parametrize("make", [make_bert, make_resnet])
def test_inference(make):
    """torch_cases.py trains them."""
    torch.manual_seed(0)
    model, inputs = make()
    model.eval()

    def forward(*tensors):
        # Outside inference mode, composite ops are decomposed, as they are in an export.
        with torch.inference_mode(False), torch.no_grad():
            return model(**dict(zip(inputs, tensors, strict=True))).logits

    program = Program(forward, *(tensor[:2] for tensor in inputs.values()))
    assert program.list_faults(program.run_here(), rtol=1e-4, atol=1e-5) == []

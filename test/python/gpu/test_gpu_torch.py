"""Runs torch_cases.py on the simulator, in a process whose PyTorch takes that for a GPU."""

import pytest
from hardware.supervisor import Worker
from torch_cases import CASES
from torch_simulation import make_environment, needs_stand_in

pytestmark = needs_stand_in
QUICK = {
    "inference_makes_no_copies",
    "training",
    "work_is_on_the_current_stream",
    "writes_slices_and_strides",
    "both_devices_in_one_graph",
    "a_cpu_scalar_is_read_before_it_is_written",
    "seeds_follow_the_gpus_generator",
}


@pytest.fixture(scope="module")
def worker():
    started = Worker(make_environment(gpus=2), ())
    yield started
    started.stop(0)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_agrees_with_the_cpu(worker, name):
    outcome = worker.run(f"hardware.jobs:torch {name}", 600)
    if outcome.status == "not run":
        pytest.skip(outcome.detail)
    assert outcome.status == "passed", outcome.detail

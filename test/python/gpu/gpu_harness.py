"""Makes harness.py run its programs on the simulator, and tells what they compile to."""

import re
import shutil
import subprocess

import harness
import pytest
import simulator
from kernel_listing import run_opt

needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit")


@pytest.fixture(autouse=True)
def harness_on_simulator(monkeypatch):
    """A module that imports this has each of its tests run there, in this process or a child."""
    monkeypatch.setattr(harness, "DEVICE", "cuda")
    monkeypatch.setenv("LD_LIBRARY_PATH", simulator.environment()["LD_LIBRARY_PATH"])
    with simulator.running():
        yield


def list_steps(program):
    """The steps of all its kernels, one to a line."""
    return run_opt(
        program, "--rushlight-pipeline=to=loops gpu=sm_80", "--rushlight-print-schedules"
    )


def count_spilled_bytes(program, gpu):
    """Those of all its kernels, by NVIDIA's assembler, which must accept them."""
    text = run_opt(program, f"--rushlight-pipeline=gpu={gpu}", "--rushlight-print-assembly")
    done = subprocess.run(
        ["ptxas", "-v", f"-arch={gpu}", "-o", "/dev/null", "-"],
        input=text[: text.rindex("module")],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    counts = re.findall(r"(\d+) bytes (?:stack frame|spill stores)", done.stderr)
    assert counts, done.stderr
    return sum(map(int, counts))

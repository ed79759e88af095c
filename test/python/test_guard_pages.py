"""No kernel touches a byte outside its buffers."""

import os
import platform
import signal
import subprocess
import sys

import pytest
from conftest import ROOT, unsanitized
from odd_programs import FUNCTIONS, TOLERANCES, record

NARROWER = "x86-64-v3" if platform.machine() == "x86_64" else "generic"


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("sizes", "cpu"), [("static", "host"), ("symbolic", NARROWER)])
def test_both_sides(function, sizes, cpu, monkeypatch):
    program = record(function, sizes)
    for side, threads in [("before", 2), ("after", 1)]:
        monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", side)
        program.compare(f"--cpu={cpu}", f"--threads={threads}", **TOLERANCES)


@unsanitized
@pytest.mark.parametrize(("side", "offset"), [("before", "-1"), ("after", "result.nbytes")])
def test_the_byte_beside_a_buffer_is_forbidden(side, offset):
    script = f"""
import ctypes, sys, numpy, rushlight
result = rushlight.load(sys.argv[1], random_weights=True)(numpy.arange(32))
print("called", flush=True)
ctypes.string_at(result.ctypes.data + {offset}, 1)
"""
    command = [sys.executable, "-c", script, ROOT / "examples/transformer.mlir"]
    env = os.environ | {"RUSHLIGHT_GUARD_PAGES": side}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("called\n", -signal.SIGSEGV), done.stderr

"""No kernel touches a byte outside its buffers."""

import platform

import pytest
from odd_programs import FUNCTIONS, TOLERANCES, record

NARROWER = "x86-64-v3" if platform.machine() == "x86_64" else "generic"


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("sizes", "cpu"), [("static", "host"), ("symbolic", NARROWER)])
def test_both_sides(function, sizes, cpu, monkeypatch):
    program = record(function, sizes)
    for side, threads in [("before", 2), ("after", 1)]:
        monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", side)
        program.compare(f"--cpu={cpu}", f"--threads={threads}", **TOLERANCES)

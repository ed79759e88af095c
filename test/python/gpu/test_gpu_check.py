"""scripts/gpu-check, which must tell all in one run on a machine that is seldom at hand."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT
from hardware.__main__ import judge_sanitizer
from hardware.supervisor import run_jobs
from torch_simulation import needs_stand_in

JOBS = """
import os, time

JOBS = {
    "answer": lambda: {"value": 42},
    "raise": lambda: 1 / 0,
    "crash": lambda: print("last words", flush=True) or os.abort(),
    "hang": lambda: time.sleep(600),
    "lack": lambda: __import__("a_package_that_is_missing"),
    "after": os.getpid,
}
"""
SANITIZER = """#!/bin/sh
tool=$1; shift 3
"$@"
[ "$tool" = --tool=racecheck ] && echo "========= RACECHECK SUMMARY: 1 hazard" && exit 9
echo "========= ERROR SUMMARY: 0 errors"
"""


def test_a_crash_or_a_hang_costs_one_job(tmp_path):
    (tmp_path / "toys.py").write_text(JOBS)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    jobs = [f"toys:{name}" for name in ("answer", "raise", "crash", "hang", "lack", "after")]
    outcomes = list(run_jobs(jobs, environment, seconds=100, job_seconds=4).values())
    statuses = ["passed", "failed", "crashed", "timed out", "not run", "passed"]
    assert [each.status for each in outcomes] == statuses
    assert outcomes[0].detail == {"value": 42}
    assert "ZeroDivisionError" in outcomes[1].detail and "last words" in outcomes[2].detail
    late = run_jobs(["toys:hang", "toys:answer"], environment, seconds=0.2)
    assert [each.status for each in late.values()] == ["not run"] * 2


def test_a_silent_sanitizer_has_not_passed():
    clean = 0, "========= ERROR SUMMARY: 0 errors"
    assert judge_sanitizer([clean]).status == "passed"
    assert judge_sanitizer([clean, (9, "========= ERROR SUMMARY: 2 errors")]).status == "failed"
    assert judge_sanitizer([(-9, "========= Invalid read\n=========     at x")]).status == "failed"
    assert judge_sanitizer([clean, (-9, "")]).status == judge_sanitizer([]).status == "not run"


@pytest.mark.slow
@needs_stand_in
def test_all_stages_on_the_simulator(tmp_path):
    """The sanitizer is a script, which finds fault with one of its three runs."""
    sanitizer, report = tmp_path / "sanitizer", tmp_path / "report.md"
    sanitizer.write_text(SANITIZER)
    sanitizer.chmod(0o700)
    flags = ["--simulator", "--jobs=1", "--seconds=3000", f"--sanitizer={sanitizer}"]
    command = [ROOT / "scripts/gpu-check", *flags, f"--report={report}"]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, check=False)
    text = report.read_text()
    assert done.returncode == 1 and "Faults: 1." in text and "1 hazard" in text, text
    assert "| llama_8b_decoding | tokens/s | ran | ran | ran | ran | ran |" in text
    assert " ms)" not in text, "the simulator has no speed"

"""Tells which kernels a recorded program compiles to."""

import math
import re
import subprocess
from pathlib import Path

from harness import EXECUTABLE


def run_opt(program, *flags):
    command = [Path(EXECUTABLE).with_name("rushlight-opt"), *flags]
    done = subprocess.run(command, input=program.text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def lower(program, phase="kernels"):
    """The text of the program's function at a phase of the pipeline."""
    text = run_opt(program, f"--rushlight-pipeline=to={phase}")
    return re.search(r"func\.func @main.*?\n  }", text, re.DOTALL)[0]


def list_schedules(program, cpu="host", activations="exact"):
    """The schedules of the program's matmul and attention kernels, one to a line."""
    pipeline = f"--rushlight-pipeline=to=loops cpu={cpu} activations={activations}"
    return run_opt(program, pipeline, "--rushlight-print-schedules")


def get_forms(program):
    """The template of each launch of a call, in order."""
    return re.findall(r"core\.launch @rushlight\.([a-z]+)", lower(program))


def count_largest_temporary(program):
    """The elements of the largest tensor that a call allocates. Its sizes must be static."""
    counts = []
    for launch in re.findall(r"core\.launch .*", lower(program)):
        results = re.findall(r"tensor<\[([\d, ]*)\]", launch.rpartition(" -> ")[2])
        for sizes in results[" into " in launch :]:
            counts.append(math.prod(map(int, re.findall(r"\d+", sizes))))
    assert counts, "found no launch that allocates"
    return max(counts)

"""Fills the folder of a workload that is given as text, and so has no model in PyTorch."""

import json
import shutil
import subprocess
from typing import Any

import numpy as np

import rushlight

from .case import Array, Case, Facts, find_tool
from .engines import time_command


def _draw(description: Any, generator: np.random.Generator) -> Array:
    sizes: tuple[int, ...] = description.sizes
    is_float = np.dtype(description.dtype).kind == "f"
    values = generator.standard_normal(sizes) if is_float else generator.integers(2, size=sizes)
    return np.asarray(values, description.dtype)


def make(case: Case) -> Facts:
    """The expected results are those of the static form, with no optimisation."""
    assert case.workload.texts
    (text, static), tool = case.workload.texts, find_tool("rushlight")
    shutil.copyfile(text, case.folder / "model.mlir")
    weights, plain = case.folder / "weights.safetensors", case.folder / "plain.rush"
    flags = "-O0", "--random-weights", f"--externalize={weights}"
    time_command(tool, "compile", static, *flags, "-o", plain)
    program, generator = rushlight.load(plain, weights), np.random.default_rng(0)
    inputs = [_draw(each, generator) for each in program.inputs]
    case.save_arrays("inputs", inputs)
    results = program(*inputs)
    case.save_arrays("expected", list(results) if isinstance(results, tuple) else [results])
    (entry,) = json.loads(subprocess.check_output([tool, "inspect", static, "--json"]))["entries"]
    return {"flops": {"": entry["matmul_flops"]}}

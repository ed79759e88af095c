"""Rushlight, from a `.rush` file and its weights."""

from typing import Any

import rushlight

from ..case import Case, Facts, find_tool, forget_peak_memory
from . import Engine, time_command


def compile_text(case: Case) -> Facts:
    source, target = case.folder / "model.mlir", case.folder / "model.rush"
    return {
        "compile_seconds": time_command(find_tool("rushlight"), "compile", source, "-o", target)
    }


class Frozen(Engine):
    file = "model.rush"

    def __init__(self, case: Case) -> None:
        self.inputs = case.load_inputs()
        forget_peak_memory()
        weights = case.folder / "weights.safetensors"
        self.program = rushlight.load(case.folder / self.file, weights, threads=case.threads)

    def call(self) -> Any:
        results = self.program(*self.inputs)
        return results if isinstance(results, tuple) else [results]


class FromText(Frozen):
    file = "model.mlir"

"""Writes a workload in the formats of the engines that run without PyTorch."""

from pathlib import Path
from typing import Any

import iree.compiler.ir
import torch

import rushlight

from . import work
from .case import Case, Facts
from .models import quantized


def _write_text(text: Path, weights: Path, *program: Any, **options: Any) -> None:
    exported = rushlight.export(*program, weights="external", externalize=weights, **options)
    text.write_text(quantized.inline_kernels(exported))


def make_text(case: Case) -> Facts:
    loaded = work.load(case)
    paths = case.folder / "model.mlir", case.folder / "weights.safetensors"
    _write_text(*paths, loaded.model, loaded.inputs, dynamic_shapes=loaded.describe_symbols())
    return {}


def make_iree_text(case: Case) -> Facts:
    """Replaces the ops that IREE lacks by PyTorch's decompositions, as IREE's exporter does."""
    context = iree.compiler.ir.Context()
    context.get_dialect_descriptor("torch")
    loaded = work.load(case)
    program = torch.export.export(loaded.model, loaded.inputs).run_decompositions({})
    known = (
        dict(torch._decomp.decomposition_table)
        | torch.export.default_decompositions().materialize()
    )
    table = {
        op: function
        for op, function in known.items()
        if isinstance(op, torch._ops.OpOverload)
        and op.namespace == "aten"
        and not context.is_registered_operation(f"torch.{op}".removesuffix(".default"))
    }
    # IREE parses this op, but cannot lower it.
    table[torch.ops.aten.__and__.Tensor] = torch.bitwise_and
    if any(node.target in table for node in program.graph.nodes):
        program = program.run_decompositions(table)
    _write_text(case.folder / "iree.mlir", case.folder / "iree.safetensors", program)
    return {}

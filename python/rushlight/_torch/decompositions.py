"""PyTorch's own decompositions, for the ops that Rushlight does not define."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._ops import OpOverload

from .. import _compiler
from . import compositions
from .compositions import Table
from .op_calls import get_op_name

# This one also counts the labels that follow the end marker.
_DISAGREE_WITH_EAGER = {torch.ops.aten.multilabel_margin_loss_forward.default}
# In a program's text its padding index of -1 would mean none, as it does in torch-mlir's.
_ALWAYS_DECOMPOSED = {torch.ops.aten.embedding_bag.padding_idx}


def is_defined(op: OpOverload) -> bool:
    return op not in _ALWAYS_DECOMPOSED and _compiler.is_op_defined(get_op_name(op))


def _only_renames(op: OpOverload) -> bool:
    """Whether it would become a prim that is just as undefined, and less familiar in an error."""
    name = op.overloadpacket.__name__.removeprefix("special_")
    return hasattr(torch.ops.prims, name) and not _compiler.is_op_defined(f"prims.{name}")


def _select(table: Mapping[Any, Callable[..., Any]]) -> Table:
    return {
        op: function
        for op, function in table.items()
        if isinstance(op, OpOverload) and not is_defined(op) and op not in _DISAGREE_WITH_EAGER
    }


@functools.cache
def get_for_autograd() -> Table:
    others = {
        op: function
        for op, function in _select(decomposition_table).items()
        if op.namespace == "aten" and not op.is_view and not _only_renames(op)
    }
    own = _select(compositions.get_table()) | compositions.STRIDE_DEPENDENT
    return others | _select(core_aten_decompositions()) | own


def get_for_export() -> Table:
    """Also splits composite ops, which AOTAutograd does by itself."""
    return get_for_autograd() | _select(torch.export.default_decompositions().materialize())

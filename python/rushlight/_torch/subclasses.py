"""Weights that are tensor subclasses, as torchao's are. PyTorch traces their plain parts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._errors import Error

aten = torch.ops.aten

# The bits that are stored for the codes of each of these dtypes. They divide a byte.
_STORED_BITS = {"torch.int1": 1, "torch.int2": 2, "torch.int3": 4, "torch.int4": 4}


@dataclass
class Part:
    """A plain tensor inside a weight."""

    # The attributes that lead to it, each after a dot.
    path: str
    # If it spends a byte on each code of fewer bits: how many would do.
    code_bits: int | None = None


def _find_code_bits(owner: Any, name: str) -> int | None:
    """torchao names the codes `qdata`, and gives their range as a dtype."""
    codes, dtype = getattr(owner, name), getattr(owner, "target_dtype", None)
    bits = _STORED_BITS.get(str(dtype))
    if not bits or name != "qdata" or codes.dtype != torch.int8 or codes.ndim == 0:
        return None
    return bits if codes.numel() and codes.shape[-1] * bits % 8 == 0 else None


def list_parts(weight: Any, path: str = "") -> Iterator[Part]:
    """In the order in which PyTorch flattens them. A plain tensor has none."""
    for name in weight.__tensor_flatten__()[0] if is_traceable_wrapper_subclass(weight) else ():
        inner = getattr(weight, name)
        if is_traceable_wrapper_subclass(inner):
            yield from list_parts(inner, f"{path}.{name}")
        else:
            yield Part(f"{path}.{name}", _find_code_bits(weight, name))


def find_exported_parts(weights: Mapping[str, Any]) -> dict[str, Part]:
    """By the names that `run_decompositions` gives them. Each path starts with the weight's key."""
    parts = {}
    for key, weight in weights.items():
        owner, dot, name = key.rpartition(".")
        for number, part in enumerate(list_parts(weight, key)):
            parts[f"{owner}{dot}parametrizations.{name}.original{number}"] = part
    return parts


def pack_codes(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Cuts each row into equal runs, and puts run i, less the least code, in field i of the bytes.

    Neighbouring codes thus stay in neighbouring bytes, which vectors can read.
    """
    least = -(2 ** (bits - 1))
    if not codes.is_meta and not (least <= codes.min() and codes.max() < -least):
        raise Error(f"a quantised weight has codes that do not fit its {bits} bits")
    runs = (codes.detach() - least).to(torch.uint8).chunk(8 // bits, -1)
    packed = torch.zeros_like(runs[0], memory_format=torch.contiguous_format)
    for number, run in enumerate(runs):
        packed |= run << number * bits
    return packed


def take_packed_codes(placeholder: Node, bits: int) -> None:
    """Makes a graph take what `pack_codes` gives, in place of the codes."""
    graph, codes, users = placeholder.graph, placeholder.meta["val"], list(placeholder.users)

    def call(op: Any, *args: Any, **kwargs: Any) -> Node:
        node = graph.call_function(op, args, kwargs)
        node.meta["val"] = op(*torch.fx.map_arg(args, lambda each: each.meta["val"]), **kwargs)
        return node

    first_op = next(node for node in graph.nodes if node.op != "placeholder")
    with codes.fake_mode, graph.inserting_before(first_op):
        sizes = [*codes.shape[:-1], codes.shape[-1] * bits // 8]
        placeholder.meta["val"] = codes.new_empty(sizes, dtype=torch.uint8)
        shifts = call(aten.arange.start_step, 0, 8, bits, dtype=torch.uint8, device=codes.device)
        runs = call(
            aten.bitwise_right_shift.Tensor,
            call(aten.unsqueeze.default, placeholder, -2),
            call(aten.unsqueeze.default, shifts, -1),
        )
        fields = call(aten.bitwise_and.Scalar, runs, 2**bits - 1)
        rows = call(aten.view.default, fields, list(codes.shape))
        signed = call(aten._to_copy.default, rows, dtype=torch.int8)
        unpacked = call(aten.sub.Tensor, signed, 2 ** (bits - 1))
    for user in users:
        user.replace_input_with(placeholder, unpacked)

"""Where PyTorch's ops and settings for CUDA tensors differ from those for the CPU."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import native_batch_norm_helper
from torch._ops import OpOverload
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx import Graph, Node
from torch.utils import _pytree as pytree

from .compositions import Table
from .devices import find_device

aten = torch.ops.aten
_HALVES = torch.float16, torch.bfloat16


def allows_tf32() -> bool:
    """One option of ours covers both matmuls and convolutions, so PyTorch must allow both."""
    backends: Any = torch.backends
    return bool(backends.cuda.matmul.fp32_precision == backends.cudnn.conv.fp32_precision == "tf32")


def describe_settings(device: torch.device) -> list[Any]:
    """What decides the ops that PyTorch records for that GPU's tensors."""
    return [
        str(device),
        torch.cuda.get_device_capability(device),
        torch.is_autocast_enabled("cuda"),
        torch.get_autocast_dtype("cuda"),
        torch.backends.cudnn.enabled,
        torch._C._get_mem_efficient_sdp_enabled(),
        torch._C._get_cudnn_sdp_enabled(),
        torch._C._get_sdp_priority_order(),
    ]


def _normalize_layer(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    """On a GPU the statistics of halves stay in f32."""
    if not x.is_cuda or x.dtype not in _HALVES:
        return NotImplemented
    weight, bias = (None if each is None else each.float() for each in (weight, bias))
    result, mean, rstd = aten.native_layer_norm(x.float(), shape, weight, bias, eps)
    return result.to(x.dtype), mean, rstd


def _normalize_batch(count: int, x: Tensor, *rest: Any) -> Any:
    """The same, and outside training the running statistics are the saved ones. Gives so many."""
    *_, is_training, _, _ = rest
    if not x.is_cuda or (is_training and x.dtype not in _HALVES):
        return NotImplemented
    helper: Callable[..., tuple[Any, ...]] = native_batch_norm_helper
    return helper(x, *rest, functional=True)[:count]


def _normalize_by_running(x: Tensor, *rest: Any) -> Any:
    return _normalize_batch(3, x, *rest[:4], False, *rest[4:])


def _normalize_untracked(x: Tensor, *rest: Any) -> Any:
    return _normalize_batch(3, x, *rest[:2], None, None, *rest[2:])


def get_table() -> Table:
    """For CUDA tensors, decompositions of ops whose definitions give the CPU's results."""
    return {
        aten.native_layer_norm.default: _normalize_layer,
        aten._native_batch_norm_legit_functional.default: functools.partial(_normalize_batch, 5),
        aten._native_batch_norm_legit_no_training.default: _normalize_by_running,
        aten._native_batch_norm_legit.no_stats: _normalize_untracked,
    }


def _bind_attention(node: Node) -> dict[str, Any]:
    """The operands by name, if it calls a kernel of attention, even from within a wrapper."""
    words = [node.target, *node.args]
    for position, op in enumerate(words):
        if isinstance(op, OpOverload) and str(op).startswith("aten._scaled_dot_product"):
            names = (each.name for each in op._schema.arguments)
            return dict(zip(names, words[position + 1 :], strict=False)) | node.kwargs
    return {}


def drops_attention(node: Node) -> bool:
    """Its gradient draws the same dropout again, so either PyTorch runs both ops or neither."""
    return bool(_bind_attention(node).get("dropout_p"))


def _retype_seeds(node: Node, query: Tensor) -> None:
    def convert(example: Any) -> Any:
        is_seed = torch.is_tensor(example) and example.dtype in (torch.int64, torch.uint64)
        return query.new_empty(example.shape, dtype=torch.int64) if is_seed else example

    node.meta["val"] = pytree.tree_map(convert, node.meta["val"])
    for user in node.users:
        if user.target is operator.getitem and "val" in user.meta:
            _retype_seeds(user, query)


def _move_checkpointed_state(node: Node, device: torch.device | None) -> None:
    saves = node.target is run_and_save_rng_state
    holders = (
        [user for user in node.users if user.args[1:] == (0,)]
        if saves
        else node.all_input_nodes[:1]
    )
    for holder in holders:
        holder.meta["val"] = holder.meta["val"].to(device)
    if saves:
        state, *rest = node.meta["val"]
        node.meta["val"] = state.to(device), *rest


def retype_generator_states(graph: Graph) -> None:
    """Attention and checkpoints pass the state of a generator to the backward pass.

    PyTorch's examples of those are unsigned, or on the CPU. Ours are signed, and on the GPU.
    """
    for node in graph.nodes:
        operands = _bind_attention(node)
        if operands and (query := operands["query"].meta["val"]).is_cuda:
            seeds = (operands.get(name) for name in ("philox_seed", "philox_offset"))
            for each in (node, *filter(None, seeds)):
                _retype_seeds(each, query)
        if node.target in (run_and_save_rng_state, run_with_rng_state):
            _move_checkpointed_state(node, find_device(node))

"""`flex_attention` in plain ops, which fusion makes one attention kernel of."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import _permute_strides
from torch.fx import Node
from torch.nn.attention.flex_attention import _vmap_for_bhqkv
from torch.utils.checkpoint import CheckpointPolicy


def _apply_everywhere(
    function: Callable[..., Tensor], scores: Tensor, captured: Sequence[Any], *, takes_score: bool
) -> Tensor:
    """`function` takes one score's batch, head, query and key, and then what it has captured."""
    leading = [scores] * takes_score
    positions = [torch.arange(size, device=scores.device) for size in scores.shape]
    mapped = _vmap_for_bhqkv(function, (0,) * takes_score, (None,) * len(captured))
    with TransformGetItemToIndex():
        result: Tensor = mapped(*leading, *positions, *captured)
    return result


def _attend(
    score_mod: Callable[..., Tensor],
    mask_mod: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    score_inputs: Sequence[Any] = (),
    mask_inputs: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    device = query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
    wide, group = torch.promote_types(query.dtype, torch.float32), query.shape[1] // key.shape[1]
    key, value = (
        x[:, :, None].expand(query.shape[0], -1, group, -1, -1).flatten(1, 2) for x in (key, value)
    )
    with torch.autocast(device, enabled=False):
        scores = query.to(wide) @ key.to(wide).mT * scale
        is_seen = _apply_everywhere(mask_mod, scores, mask_inputs, takes_score=False)
        if scores.requires_grad:
            # The function may have no finite slope where the mask hides the score.
            scores = torch.where(is_seen, scores, scores.detach())
        scores = _apply_everywhere(score_mod, scores, score_inputs, takes_score=True)
        scores = torch.where(is_seen, scores.to(wide), -math.inf)
        weights = torch._safe_softmax(scores, -1)
        output = (weights @ value.to(wide)).to(query.dtype)

    # These steps repeat those of the softmax, so the kernel gives their results in passing.
    greatest = scores.detach().amax(-1, keepdim=True)
    is_empty = greatest == -math.inf
    shift = torch.where(is_empty, 0, greatest) if scores.requires_grad else greatest
    total = (scores - shift).exp().sum(-1, keepdim=True)
    log_sum = torch.where(is_empty, -math.inf, shift + torch.where(is_empty, 1, total).log())
    return (
        _permute_strides(output, query.stride()),
        log_sum.squeeze(-1) / math.log(2),
        greatest.squeeze(-1) / math.log(2),
    )


def spell_out(node: Node) -> None:
    """Makes a call of the op one of plain ops. As in eager PyTorch, the mask's function decides
    what is seen, and not its lists of blocks.
    """
    args: Any = node.args
    query, key, value, score_mod, block_mask, scale, _, *captured = args
    holder = node.graph.owning_module
    functions = [operator.attrgetter(each.target)(holder) for each in (score_mod, block_mask[-1])]

    # PyTorch's exporter lets only its own higher-order ops take graphs.
    def flex_attention(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
        return _attend(functions[0], functions[1], *operands)

    node.target, node.args = flex_attention, (query, key, value, scale, *captured)
    if any(each.requires_grad for each in node.meta.get("example_value", ())):
        # The backward pass computes the scores again, so that they need not be kept.
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
        node.meta.setdefault("ac_graph_id", id(node))


def scatter_into_zeros(shape: Sequence[int], indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """The gradient of a tensor that a score function has captured and indexed."""
    if not indices:
        return values.sum()
    return values.new_zeros(shape).index_put(tuple(indices), values, accumulate=True)

"""Fused and batched ops in terms of plain ones, where PyTorch has no decomposition of its own."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._inductor import inductor_prims
from torch._ops import OpOverload

from . import flex, packed_matmuls

aten = torch.ops.aten
Table = dict[OpOverload, Callable[..., Any]]


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = (q * (width // heads) ** -0.5) @ k.mT
    if mask is not None:
        is_padding = mask_type == 1 and mask.ndim == 2
        hidden = (mask[:, None, None] if is_padding else mask).to(torch.bool)
        scores = scores.masked_fill(hidden, -torch.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encode(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return _attend(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = F.linear(y, up_weight, up_bias)
        return F.linear(F.gelu(y) if uses_gelu else y.relu(), down_weight, down_bias)

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norms_first:
            x = block(F.layer_norm(x, [width], scale, shift, epsilon)) + x
        else:
            x = F.layer_norm(block(x) + x, [width], scale, shift, epsilon)
    return x


def _factor_for_determinant(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The numbers whose product is the determinant, and the factorization that gives them."""
    is_transposed = matrices.is_contiguous() and not matrices.is_complex()
    packed, pivots, _ = torch.linalg.lu_factor_ex(matrices.mT if is_transposed else matrices)
    diagonal = packed.diagonal(0, -2, -1)
    is_unmoved = pivots == torch.arange(1, pivots.shape[-1] + 1, device=pivots.device)
    return diagonal.where(is_unmoved, -diagonal), packed, pivots


def _find_determinant(matrices: Tensor) -> tuple[Tensor, ...]:
    factors, packed, pivots = _factor_for_determinant(matrices)
    return factors.prod(-1), packed, pivots


def _find_log_determinant(matrices: Tensor) -> tuple[Tensor, ...]:
    factors, packed, pivots = _factor_for_determinant(matrices)
    return factors.sgn().prod(-1), factors.abs().log().sum(-1), packed, pivots


# The strides decide what these save for their gradients, and only the example has PyTorch's own.
STRIDE_DEPENDENT: Table = {
    aten._linalg_det.default: _find_determinant,
    aten._linalg_slogdet.default: _find_log_determinant,
}


def _sum_powers(x: Tensor, order: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return x.to(dtype or x.dtype).abs().pow(order).sum()


def _scale_and_add(combine: Callable[[Tensor, Tensor], Tensor], fused: Any) -> Callable[..., Any]:
    def compute(x: Tensor, first: Tensor, second: Tensor, value: Any = 1) -> Any:
        if isinstance(value, Tensor):
            return x + combine(value * first, second)
        return fused(x, first, second, value=value)

    return compute


# What `_foreach_NAME` does to each tensor, where that is not `aten.NAME`.
_PER_TENSOR: dict[str, Callable[..., Any]] = {
    "addcdiv": _scale_and_add(torch.div, torch.addcdiv),
    "addcmul": _scale_and_add(torch.mul, torch.addcmul),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": _sum_powers,
    "zero": torch.zeros_like,
}


def _apply_to_each(op: OpOverload, function: Callable[..., Any]) -> Callable[..., Any]:
    # A tensor named `scalars` has a number for each item, as a list does.
    is_batched = [
        isinstance(parameter.type, torch.ListType) or parameter.name == "scalars"
        for parameter in op._schema.arguments
    ]

    def apply(*args: Any, **kwargs: Any) -> list[Tensor]:
        pairs = list(zip(args, is_batched, strict=False))
        count = next(len(arg) for arg, batched in pairs if batched)
        return [
            function(*(arg[n] if batched else arg for arg, batched in pairs), **kwargs)
            for n in range(count)
        ]

    return apply


def _list_foreach_ops() -> Table:
    table = {}
    for schema in torch._C._jit_get_all_schemas():
        name = schema.name.removeprefix("aten::_foreach_")
        if name != schema.name and not schema.is_mutable:
            op = getattr(getattr(aten, f"_foreach_{name}"), schema.overload_name or "default")
            if function := _PER_TENSOR.get(name) or getattr(aten, name, None):
                table[op] = _apply_to_each(op, function)
    return table


def get_table() -> Table:
    return _list_foreach_ops() | {
        aten._native_multi_head_attention.default: _attend,
        aten._transformer_encoder_layer_fwd.default: _encode,
        aten._weight_int4pack_mm_for_cpu.default: packed_matmuls.multiply_by_int4,
        aten._weight_int8pack_mm.default: packed_matmuls.multiply_by_int8,
        torch.ops.flex_lib.zeros_and_scatter.default: flex.scatter_into_zeros,
        # Dynamo writes this for `add_` and `addcmul_` whose factor is a tensor.
        inductor_prims.fma: lambda a, b, c: a * b + c,
    }

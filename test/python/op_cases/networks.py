import math

import torch
from harness import op, unchecked_op

from . import ALL_SIZES, FLOATS, bools, case, given, integers, normal

WIDE_AND_HALF = (torch.float32, torch.bfloat16)


@case(FLOATS, ALL_SIZES)
def reductions(dtype):
    x = normal(3, 5, 19, dtype=dtype)
    for name in ["sum", "mean", "max", "min", "argmax", "var", "std"]:
        yield op(name, x)
    for name in ["sum.dim_IntList", "mean.dim", "amax", "amin"]:
        yield op(name, x, [0, -1], True), op(name, x, [1])
    yield op("sum.dim_IntList", x, []), op("sum.dim_IntList", x, None, dtype=torch.float64)
    yield op("cumsum", x, 2), op("cumprod", x, 0), op("argmin", x, None, True)
    yield op("var.dim", x, [1], False), op("std.dim", x, [2]), op("var_mean.dim", x, [0])
    for name in ["var", "std", "var_mean"]:
        yield op(f"{name}.correction", x, [0, 2], correction=1.5, keepdim=True)
    for order in [2, 1, 0, 3, math.inf, -math.inf]:
        yield op("linalg_vector_norm", x, order, [2])
    yield op("prims::sum", x, [1]), op("prims::var", x, [0, 2], 0.0)
    yield op("norm.ScalarOpt_dim", x, 2, [1], True)


@case()
def reductions_of_special_values():
    nan, inf = math.nan, math.inf
    x = given([[1, 3, 3, 2], [1, nan, inf, nan], [-inf] * 4, [inf, 0, inf, -inf], [120, 118, 0, 9]])
    yield op("max.dim", x, 1), op("min.dim", x, -1, True), op("argmax", x, 0), op("argmin", x)
    yield op("amax", x, [1]), op("logsumexp", x, [1]), op("sum.dim_IntList", x, [1])
    yield op("prod.dim_int", x, 1), op("prod", x[0]), op("var.dim", x[:, :1], [1])
    yield op("softmax.int", x, 1), op("log_softmax.int", x, 1), op("_safe_softmax", x, 1)


@case((torch.bool, torch.uint8, torch.int32))
def integer_reductions(dtype):
    x = integers(0, 2 if dtype == torch.bool else 200, 4, 3, dtype=dtype)
    yield x.sum(), x.prod(1), x.cumsum(0), x.amax(1), x.min(0), x.sum(0, dtype=dtype)
    for name in ["any", "all"]:
        yield op(name, x), op(f"{name}.dim", x, 1), op(f"{name}.dims", x, [0], True)
        yield op(f"{name}.dims", x, [])


@case(FLOATS, ALL_SIZES)
def softmax(dtype):
    x, grad = normal(3, 5, 37, dtype=dtype), normal(3, 5, 37, dtype=dtype)
    y, log_y = op("_softmax", x, -1, False), op("_log_softmax", x, -1, False)
    yield y, log_y, op("softmax.int", x, 1, torch.float32)
    yield op("_softmax_backward_data", grad, x.abs() / 32, -1, dtype)
    yield op("_log_softmax_backward_data", grad, -x.abs(), -1, dtype)


@case((*FLOATS, torch.int64), ALL_SIZES)
def products(dtype):
    def make(*sizes):
        return integers(-9, 9, *sizes) if dtype == torch.int64 else normal(*sizes, dtype=dtype)

    a, b, bias, vector = make(7, 19), make(19, 5), make(5), make(19)
    left, right = make(3, 7, 19), make(3, 19, 5)
    yield op("mm", a, b), op("mv", a, vector), op("dot", vector, vector), op("bmm", left, right)
    for x, y in [(left, b), (a, right), (vector, right), (left, vector), (left[:, None], right)]:
        yield op("matmul", x, y)
    yield op("linear", left, b.t(), bias), op("linear", vector, a), op("outer", bias, vector)
    yield op("addmm", bias, a, b), op("addmm", bias, a, b, beta=2, alpha=-2)
    yield op("addmv", bias, b.t(), vector), op("baddbmm", bias, left, right, beta=2)
    if dtype.is_floating_point:
        yield op("addmm", bias * math.nan, a, b, beta=0)


@case(sizes=ALL_SIZES)
def einsum():
    x, y, square = normal(2, 3, 4), normal(2, 4, 5), normal(4, 4)
    yield op("einsum", "bij,bjk->bki", [x, y]), op("einsum", "...j, jj", [x, square])
    yield op("einsum", "bij,jk,ckl->il", [x, square, y]), op("einsum", "ii", [square])
    yield op("einsum", "...j,...j->...", [x, x[:1]]), op("einsum", "i,j->ji", [x[0, 0], y[0, 0]])


@case((torch.float32, torch.float64), ALL_SIZES)
def attention(dtype):
    name = "scaled_dot_product_attention"
    q, k, v = (normal(2, 4, length, 8, dtype=dtype) for length in (5, 7, 7))
    mask = given([[False] * 7] + [[True, False, True, True, False, True, True]] * 4)
    bias = normal(2, 1, 5, 7, dtype=dtype).masked_fill(~mask, -math.inf)
    yield op(name, q, k, v), op(name, q, k, v, mask), op(name, q, k, v[..., :3], bias)
    yield op(name, q, k[:, :2], v[:, :2], is_causal=True, scale=0.3, enable_gqa=True)
    yield op(name, q[0, 0], k[0, 0], v[0, 0], bools(7))
    flash = "_scaled_dot_product_flash_attention_for_cpu"
    yield op(flash, q, k, v, attn_mask=bias), op(flash, q, k, v, is_causal=True)
    grad, few = normal(2, 4, 5, 8, dtype=dtype), k[:, :2]
    for key, value, options in [(k, v, {"attn_mask": bias}), (few, few * 2, {"scale": 0.5})]:
        saved = op(flash, q, key, value, 0.0, False, **options)
        yield op(f"{flash}_backward", grad, q, key, value, *saved, 0.0, False, **options)
    results = [*op(flash, q, k, v), None, None, 5, 7, None, None, None]
    yield unchecked_op("aten._scaled_dot_product_flash_attention", q, k, v, results=results)[:2]


@case((torch.float16,), rtol=2e-3, atol=2e-3)
def half_attention(dtype):
    """PyTorch rounds the probabilities to half precision, which its tolerance does not cover."""
    q, k, v = (normal(1, 2, 9, 16, dtype=dtype) for _ in range(3))
    yield op("scaled_dot_product_attention", q, k, v, is_causal=True)


@case(WIDE_AND_HALF, ALL_SIZES)
def normalizations(dtype):
    x, weight, bias = (
        normal(3, 6, 19, dtype=dtype),
        normal(19, dtype=dtype),
        normal(19, dtype=dtype),
    )
    yield op("layer_norm", x, [6, 19]), op("native_layer_norm", x, [19], weight, bias, 1e-5)
    yield op("rms_norm", x, [19], weight), op("rms_norm", x, [6, 19], None, 0.1)
    weight, bias, mean, variance = normal(6), normal(6), normal(6), given([0.5, 1, 2, 3, 4, 5])
    yield op("group_norm", x, 2, weight, bias)
    yield op("native_group_norm", x, weight, bias, 3, 6, 19, 3, 1e-5)
    yield op("_native_batch_norm_legit_no_training", x, weight, bias, mean, variance, 0.1, 1e-5)
    yield op("native_batch_norm", x, weight, bias, mean, variance, True, 0.25, 1e-5)
    yield op("_native_batch_norm_legit", x, None, None, mean, variance, True, 0.1, 1e-5)
    yield op("batch_norm", x, None, None, mean, variance, False, 0.1, 1e-5, False)


@case(sizes=ALL_SIZES)
def layer_norm_gradients():
    x, grad, weight, bias = normal(3, 5, 19), normal(3, 5, 19), normal(19), normal(19)
    _, mean, rstd = op("native_layer_norm", x, [19], weight, bias, 1e-5)
    name = "native_layer_norm_backward"
    yield op(name, grad, x, [19], mean, rstd, weight, bias, [True, True, True])
    yield op(name, grad, x, [19], mean, rstd, None, None, [True, False, False])


@case(sizes=ALL_SIZES[:2])
def losses():
    x, y, weight = normal(5, 7), normal(5, 7), normal(7).abs()
    target = given([6, -100, 0, 3, 3])
    for reduction, grad in [(0, normal(5)), (1, normal()), (2, normal())]:
        yield op("mse_loss", x, y, reduction), op("l1_loss", x, y, reduction)
        yield op("mse_loss_backward", grad if reduction else y, x, y, reduction)
        yield op("binary_cross_entropy_with_logits", x, y.sigmoid(), weight, weight, reduction)
        loss, total = op("nll_loss_forward", x, target, weight, reduction, -100)
        yield loss, total, op("nll_loss_backward", grad, x, target, weight, reduction, -100, total)
        yield op("cross_entropy_loss", x, target, weight, reduction, -100, 0.1)
        yield op("cross_entropy_loss", x, y.softmax(1), weight, reduction, -100, 0.1)
    yield op("nll_loss", x[0], target[0]), op("cross_entropy_loss", x, target)
    yield op("nll_loss_nd", normal(2, 7, 3), integers(0, 7, 2, 3), None, 1, 2)
    nothing = given([-100] * 5)
    loss, total = op("nll_loss_forward", x, nothing, None, 1, -100)
    yield loss, op("nll_loss_backward", normal(), x, nothing, None, 1, -100, total)

"""Ops that torch-mlir declares, and that few models call."""

import math

import torch
from harness import op

from . import ALL_SIZES, FLOATS, case, given, integers, normal, special

CPU = torch.device("cpu")
PLACE = {"device": CPU, "requires_grad": False}


@case(FLOATS)
def steps_and_powers(dtype):
    x, y = special(dtype), normal(37, dtype=dtype)
    yield op("heaviside", x, y), op("logaddexp2", x, y), op("logaddexp2", x, x)
    yield op("float_power.Tensor_Tensor", x, y), op("float_power.Tensor_Scalar", x, 3)
    yield op("float_power.Scalar", 1.1, y), op("ldexp.Tensor", x, y.round())
    yield op("ldexp.Tensor", x, integers(-20, 20, 37))


@case(rtol=0, atol=0)
def exponents_beyond_the_dtype():
    counts = given([-3000, -2090, -1075, -1074, -150, -3, 200, 1100, 2090, 3000])
    for x in given([[1e-40], [3e38], [0]]), given([[1.5e-323], [1.7e308], [1.5]], torch.float64):
        yield op("ldexp.Tensor", x.expand(3, 10), counts)


@case(sizes=ALL_SIZES)
def turns_and_ranks():
    x, row, one = normal(3, 4, 2), normal(3), normal()
    yield op("flipud", x), op("fliplr", x), op("column_stack", [row, x[..., 0], row.long()])
    yield [op("rot90", x, turns, [2, 0]) for turns in range(-1, 3)]
    for name in "atleast_1d", "atleast_2d", "atleast_3d":
        yield op(name, one), op(f"{name}.Sequence", [row, x[0], x])
    op("atleast_2d", row).add_(1)
    yield op("narrow.Tensor", x, 1, given(-3), 2), op("_shape_as_tensor", x)
    yield op("_cast_Long", x * 4), op("_cast_Float", row.double()), op("_shape_as_tensor", one)


@case(sizes=ALL_SIZES[:2])
def sizes_that_change_in_place():
    x = normal(3, 4) * 2
    row = x[1]
    op("t_", x), op("unsqueeze_", x, 0), op("transpose_", x, 0, 2)
    x.add_(1)
    yield op("squeeze_.dim", x, 2) * 3, row
    yield op("resize_", op("zeros", [0]), [2, 2]).fill_(1), op("resize_", row * 2, [3, 1])
    yield op("arange.start_out", 1, 13, 1, out=integers(0, 1, 3, 4))
    yield op("arange.start_out", 0.5, 2, 0.5, out=(out := op("zeros", [0]))), out + 1


@case(sizes=ALL_SIZES[:2])
def windows_and_triangles():
    x = normal(5, 7)
    rows, columns = op("size.int", x, 0), op("size.int", x, 1)
    for name in "hann", "hamming", "blackman", "bartlett":
        yield op(f"{name}_window", rows), op(f"{name}_window.periodic", columns, False)
    yield op("hann_window.periodic", 1, False), op("hann_window", 0, dtype=torch.float64)
    yield op("hamming_window.periodic_alpha", 4, True, 0.6)
    yield op("hamming_window.periodic_alpha_beta", 4, False, 0.6, 0.3)
    for name in "tril_indices", "triu_indices":
        yield op(name, rows, columns, 3), op(name, columns, rows, -3, dtype=torch.int32)
        yield op(name, rows, 3, -9), op(name, 3, rows, 9), op(name, 0, 4)


@case(sizes=ALL_SIZES[:2])
def rare_norms_and_losses():
    x, y, counts = normal(3, 5), normal(3, 5), integers(0, 5, 3, 5).float()
    yield op("frobenius_norm.dim", x, [1, 0], True), op("renorm", x, 3, -1, 1.2)
    yield op("dist", x, y[0], 3)
    yield op("poisson_nll_loss", x, counts, True, True, 1e-8, 0)
    yield op("poisson_nll_loss", x.abs(), counts, False, False, 0.1, 1)
    yield op("cosine_embedding_loss", x, y, given([1, -1, 0]), -0.9, 0)
    yield op("cosine_embedding_loss", x[0], y[0], given(1))


@case(sizes=ALL_SIZES[:2], rtol=1e-5, atol=1e-5)
def products_of_three():
    x, y, weight = normal(2, 3, 4), normal(2, 3, 5), normal(6, 4, 5)
    yield op("bilinear", x, y, weight, normal(6)), op("bilinear", x[0, 0], y[0, 0], weight)
    yield op("_trilinear", x[0], weight, y[0], [1, 3], [0], [1, 2], [2, 3])
    yield op("_trilinear", x, x[:, :1], x, [0], [0], [0], [3])
    yield op("_trilinear", x, x, x, [], [], [], [0, 1, -1])
    sequence, taps, bias = normal(7, 2, 4), normal(3, 4, 5), normal(5)
    yield op("conv_tbc", sequence, taps, bias, 2)
    yield op("conv_tbc_backward", normal(7, 2, 5), sequence, taps, bias, 1)


@case()
def scripted_interpolation():
    x, name = normal(1, 2, 5, 4), "__interpolate.size_list_scale_list"
    yield op(name, x, [7, 3], None, "bilinear", True), op(name, x, [2, 3], None, "area")
    yield op(name, x[0], None, [2.0], "nearest")
    yield op(name, x, None, [1.5, 1.9], "bicubic", False, True)
    yield op(name, x, None, [1.5, 1.9], "bilinear", False, False)


@case(FLOATS[:2], ALL_SIZES[:2])
def fake_quantization(dtype):
    x, name = normal(4, 9, dtype=dtype), "fake_quantize_per_tensor_affine"
    x[0, :4] = given([0.25, 0.75, -1e4, 1e4])
    scale, zero = given([0.3]), given([2], torch.int32)
    yield op(name, x, 0.5, 1, -2, 3), op(f"{name}.tensor_qparams", x, scale, zero, 0, 7)
    y, mask = op(f"{name}_cachemask", x, 0.1, 3, 0, 15)
    yield y, mask, op(f"{name}_cachemask_backward", x, mask)
    for enabled in 0, 1:
        yield op(f"_{name}_cachemask_tensor_qparams", x, scale, zero, given([enabled]), 0, 7)
    name, scales = "fake_quantize_per_channel_affine", given([0.5, 0.1, 0.3, 2])
    yield op(name, x, scales, given([1, 0, 3, -2], torch.int32), 0, -4, 3)
    y, mask = op(f"{name}_cachemask", x, scales, given([1, 0.3, 2.6, 0]), 0, 0, 7)
    yield y, mask, op(f"{name}_cachemask_backward", x, mask)


@case(sizes=ALL_SIZES[:2])
def quantized_tensors():
    qint8, quint8, qint32 = 12, 13, 14
    x, codes = normal(3, 8), integers(-128, 128, 4, 8, dtype=torch.int8)
    scales, zeros = given([0.5, 0.01, 0.03, 0.02], torch.float64), given([1, 0, -3, 5])
    q = op("quantize_per_tensor", x, 0.01, 100, quint8)
    made = [
        q,
        op("quantize_per_tensor.tensor_qparams", x, given(0.25), given(-3), qint32),
        op("quantize_per_channel", x[:, :4], scales, zeros, 1, qint8),
        op("_make_per_tensor_quantized_tensor", codes, 0.02, -5),
        op("_make_per_channel_quantized_tensor", codes, scales, zeros, 0),
        op("relu", op("t", op("view", q, [6, 4]))),
    ]
    yield [(op("int_repr", each), op("dequantize.self", each)) for each in made]
    yield op("dequantize.tensor", q), op("q_scale", q), op("q_zero_point", q)
    # PyTorch's kernels without VNNI saturate on larger codes.
    small = op("quantize_per_tensor", x, 0.05, 60, quint8)
    for weight, name in (made[3], "linear"), (made[4], "linear_relu"):
        packed = op("quantized::linear_prepack", weight, normal(4))
        yield op("int_repr", op(f"quantized::{name}", small, packed, 0.37, 120))


@case(sizes=ALL_SIZES[:2])
def prims():
    x, y, whole = normal(3, 4), normal(3, 4), integers(-9, 9, 3, 4)
    for name in ["sin", "round", "sign", "signbit", "isfinite", "erfc", "neg", "cbrt", "conj"]:
        yield op(f"prims::{name}", x if name != "conj" else torch.complex(x, y))
    for name in ["add", "sub", "div", "remainder", "fmod", "le", "maximum", "hypot"]:
        yield op(f"prims::{name}", x, y)
    yield op("prims::sqrt", x.abs()), op("prims::pow", x.abs(), y), op("prims::where", x > 0, x, y)
    yield op("prims::div", whole, whole.abs() % 3 + 1), op("prims::shift_left", whole, whole & 3)
    yield op("prims::prod", x, [1]), op("prims::amax", x, [0]), op("prims::amin", whole, [0, 1])
    yield op("prims::rev", x, [1]), op("prims::transpose", x, [1, 0]), op("prims::cat", [x, y], 1)
    yield op("prims::reshape", x, [2, 6]), op("prims::collapse_view", x, 0, 1)
    yield op("prims::fill", x, 2), op("prims::device_put", x, CPU), op("prims::copy_to", y, x)
    yield op("prims::full", [2], 3, dtype=torch.int8, **PLACE)
    yield op("prims::full_like", x, 0.5, dtype=torch.float16, **PLACE)
    yield op("prims::empty", [2], dtype=torch.int8, **PLACE).zero_()
    yield op("stride", op("prims::empty_strided", [2, 3], [1, 2], dtype=torch.bool, **PLACE))
    yield op("prims::scalar_tensor", 3, dtype=torch.float64, device=CPU)
    spectrum = op("prims::fft_r2c", x, dim=[0, 1], onesided=True)
    yield spectrum, op("prims::fft_c2c", spectrum, dim=[0], forward=False)
    yield op("prims::fft_c2r", spectrum, dim=[0, 1], last_dim_size=4)


@case()
def random_slopes_outside_training():
    x, noise, grad = special(), normal(37), normal(37)
    yield op("rrelu", x), op("rrelu_with_noise", x, noise, 0.1, 0.5)
    yield op("rrelu_with_noise_functional", x, noise)
    for train in False, True:
        yield op("rrelu_with_noise_backward", grad, x, noise, 0.1, 0.5, train, False)


@case(sizes=ALL_SIZES[:2])
def bags_without_gradients():
    table, rows, starts = normal(6, 4), given([5, 1, 1, 0, 3, 2, 4]), given([0, 3, 3, 7])
    for mode in range(3):
        yield op("_embedding_bag_forward_only", table, rows, starts, False, mode, False, None, True)
    yield op("_embedding_bag", table, rows, starts)
    yield op("embedding_bag.padding_idx", table, rows, starts, False, 1, False, None, False, -5)


@case()
def not_a_number_is_fake_quantized_to_the_least():
    x = given([math.nan, math.inf, -math.inf])
    yield op("fake_quantize_per_tensor_affine_cachemask", x, 0.5, 1, -2, 3)

import math

import torch
from harness import op

from rushlight.llm._capture.blocks import FORMATS

from . import ALL_SIZES, FLOATS, SPECIAL, case, given, integers, normal, special

EXTREMES = [1e-30, -3e-5, 0.999, 1.0001, 3.5, 8.0, 1e25, -1e25]


@case((torch.float32, torch.float64), rtol=2e-6, atol=0)
def functions_keep_their_relative_accuracy(dtype):
    x = given([*SPECIAL, *EXTREMES], dtype)
    for name in ["asinh", "acosh", "atanh", "erfc", "signbit", "angle", "deg2rad", "rad2deg"]:
        yield op(name, x)


@case(FLOATS[:2])
def special_functions(dtype):
    x, y = given([[value] for value in SPECIAL], dtype), given(SPECIAL, dtype)
    for name in ["copysign.Tensor", "hypot", "xlogy.Tensor", "logaddexp", "fmin", "fmax"]:
        yield op(name, x, y)
    yield op("copysign.Scalar", y, -0.0), op("xlogy.Scalar_Self", 2, y), op("sgn", y)
    yield op("xlogy.Scalar_Other", y, 2), op("sinc", y), op("logit", y), op("logit", y, 0.25)
    yield (
        op("isclose", x + y, y, 0.5, 0.25, True),
        op("atan2.out", y, -y, out=normal(12, dtype=dtype)),
    )
    yield op("round.decimals", y, decimals=-1), op("round.decimals", y * 0.123, decimals=2)


@case()
def more_activations():
    x, grad = special(), normal(37)
    for name in ["celu", "selu", "hardshrink", "softshrink", "resolve_conj", "resolve_neg"]:
        yield op(name, x)
    x, grad = given([-4.0, -3, -0.5, 0, 0.3, 0.5, 3, 30]), normal(8)
    for name in ["mish", "hardsigmoid", "hardswish"]:
        yield op(f"{name}_backward", grad, x)
    yield op("hardshrink_backward", grad, x, 0.5), op("softshrink_backward", grad, x, 0.5)
    y, buffer = op("log_sigmoid_forward", x)
    yield y, op("log_sigmoid_backward", grad, x, buffer), op("glu_backward", grad[:4], x, 0)
    yield op("prelu", normal(2, 3, 4), normal(3)), op("_prelu_kernel", x, grad)
    yield op("_prelu_kernel_backward", grad, x, given([0.25]))
    whole = integers(0, 9, 5)
    yield op("__xor__.Scalar", whole, 3)
    yield op("__lshift__.Tensor", whole, whole), op("__rshift__.Tensor", whole * 99, whole)


@case()
def more_losses():
    x, y, grad = normal(5, 7), normal(5, 7), normal()
    for name in ["smooth_l1_loss", "huber_loss"]:
        yield op(name, x, y, 0, 0.7), op(f"{name}_backward", grad, x, y, 1, 0.7)
    p, q = x.sigmoid(), y.clamp(0, 1)
    yield op("kl_div", x, q, 2), op("kl_div", x, y, 0, log_target=True)
    yield op("binary_cross_entropy", q, p, y, 0), op("binary_cross_entropy_backward", grad, p, q)
    x, target = normal(2, 4, 3, 2), integers(0, 4, 2, 3, 2)
    loss, total = op("nll_loss2d_forward", x, target, None, 1, 2)
    yield loss, op("nll_loss2d", x, target, normal(4), 0)
    yield op("nll_loss2d_backward", grad, x, target, None, 1, 2, total)


@case(sizes=ALL_SIZES[:2])
def more_reductions():
    x, ties = normal(4, 5), given([[1, 0, 1, math.nan, 5], [2, 2, -1, -1, 0]])
    yield op("var_mean", x), op("std_mean.dim", x, [0]), op("std_mean.correction", x, [1])
    yield op("aminmax", x), op("aminmax", ties, dim=1, keepdim=True), op("nansum", ties, [1])
    yield op("count_nonzero", ties), op("count_nonzero.dim_IntList", ties, [0]), op("trace", x)
    yield op("cummax", ties, 1), op("cummin", ties, -1)
    yield op("diff", x, 2, 0, ties), op("diff", x > 0)


@case()
def distances():
    x, y = normal(2, 4, 5), normal(3, 5)
    yield op("cdist", x, y), op("_cdist_forward", x, y, math.inf, None), op("norm.Scalar", x, 1)
    yield op("pdist", y, 3.0), op("_pdist_forward", x[0]), op("cosine_similarity", x, y[:1], -1)


@case(rtol=1e-5, atol=2e-5)
def more_products():
    x, y = normal(3, 4, 5), normal(3, 5, 2)
    yield op("addbmm", normal(2), x, y, beta=0.5), op("tensordot", x, y, [2, 0], [1, 0])
    yield op("linalg_cross", x, x[:, :1] * 2 + 1, dim=0)
    left, right = (integers(-128, 128, *sizes, dtype=torch.int8) for sizes in [(3, 70), (70, 5)])
    yield op("_int_mm", left, right), op("_int_mm", left.to(torch.uint8), right)


@case(sizes=ALL_SIZES[:2], rtol=1e-5, atol=1e-5)
def grouped_products():
    x, weights, grad = normal(7, 4), normal(3, 4, 8), normal(7, 8)
    offsets = given([2, 2, 7], torch.int32)
    yield op("_grouped_mm", x, weights, offsets), op("_grouped_mm", weights, weights.mT)
    yield op("transformers::grouped_mm_fallback", x, weights, offsets)
    yield op("transformers::grouped_mm_fallback_backward", x, weights, offsets, grad)


@case(FLOATS, sizes=ALL_SIZES[:2], rtol=0, atol=0)
def histograms(dtype):
    x, places = normal(9, 11, dtype=dtype), integers(0, 7, 40)
    yield op("histc", x, 7), op("histc", special(dtype), 5, -2.5, 1), op("histc", x[:0], 3)
    yield op("histc", places.to(dtype), 7, 0, 6), op("histc", x * 0 + 3, 4)
    yield op("bincount", places), op("bincount", places[:0], None, 2)
    yield op("bincount", places, places.to(dtype) / 4, 9)


@case(rtol=1e-5, atol=1e-5)
def fourier_transforms():
    z, long = normal(3, 7, dtype=torch.complex64), normal(2, 400)
    yield op("_fft_c2c", z, [0, 1], 1, False), op("_fft_r2c", z.real, [0, 1], 0, True)
    yield op("_fft_c2r", z, [1], 2, 13), op("fft_fft", z, 9, 1), op("fft_ifft", z, 2, 0, "forward")
    yield op("fft_rfft", long, None, -1, "ortho"), op("fft_irfft", z), op("sgn", z), op("angle", z)


@case(rtol=0, atol=0)
def quantization():
    def both_ways(kind, x, *options, more=()):
        stored = op(f"quantized_decomposed::quantize_per_{kind}", x, *options)
        return stored, op(f"quantized_decomposed::dequantize_per_{kind}", stored, *options, *more)

    x, signed = given([[0.05, 0.15, 0.25, -99], [1.33, -0.35, 99, 0]]), (-128, 127, torch.int8)
    scale, zero = given(0.1), given(3)
    yield both_ways("tensor", x, 0.1, 3, 0, 255, torch.uint8)
    yield both_ways("tensor.tensor", x, scale, zero, *signed)
    yield both_ways("tensor.tensor2", x, scale, zero, given(-8), given(7), torch.int8)
    scales, zeros = given([0.1, 0.03, 2, 0.5]), given([0, -5, 1, 7])
    yield both_ways("channel", x, scales.double(), zeros, 1, *signed)
    yield both_ways("token", x, scales[:2, None], zeros[:2, None], *signed, more=[torch.float32])
    grouped = scales.view(2, 2), zeros.view(2, 2)
    yield both_ways("channel_group", x, *grouped, *signed, 2, more=[torch.float16])


@case(sizes=("static", "unknown"), rtol=0, atol=0)
def block_formats():
    """Eager PyTorch runs the gguf package. Random bytes give NaNs and subnormals too."""

    def decode(name, *sizes):
        return op("rushlight::decode_blocks", integers(0, 256, *sizes, dtype=torch.uint8), name)

    for name, stored in FORMATS.items():
        yield decode(name, 2, 19, 3 * stored.block_bytes)
    every_exponent = given([[power, *range(7, 256, 16)] for power in range(256)], torch.uint8)
    yield op("rushlight::decode_blocks", every_exponent, "MXFP4")
    yield decode("Q5_0", 22), decode("Q4_K", 0, 144), decode("Q8_0", 3, 0)


@case(rtol=0, atol=0)
def quantization_parameters():
    def choose(kind, *operands):
        return op(f"quantized_decomposed::choose_qparams{kind}", *operands)

    x = given([[0.05, 0.15, 0.25, 9], [1.33, -0.35, 7, 0], [-1, -2, -3, -4], [0, 0, 0, 0]])
    for values in x, x[0], x[2], x[3], x.bfloat16():
        yield choose(".tensor", values, 0, 255, 1e-4, torch.uint8)
        yield choose("_symmetric.tensor", values, -127, 127, 1e-4, torch.int8)
    yield choose(".tensor", x, -128, 127, 1e-4, torch.int8)
    yield choose("_symmetric.tensor", x, 0, 255, 1e-4, torch.uint8)
    for values in x, x.half():
        yield choose("_per_token", values, torch.int8)
        yield choose("_per_token_asymmetric", values, torch.int8)

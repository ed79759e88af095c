"""test_special_functions.py tests their accuracy. These cases are for poles, ends and dtypes."""

import cmath
import itertools
import math

import torch
from harness import op

from . import FLOATS, SPECIAL, case, given, integers, normal

SIZES = ("static", "symbolic")
# PyTorch's own errors, which are largest near the zeros.
LOOSE = {"rtol": 2e-5, "atol": 2e-6}
BESSEL = ["bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "spherical_bessel_j0", "airy_ai"]
MODIFIED = ["i1", "i0e", "i1e", "modified_bessel_k0", "modified_bessel_k1"]
SCALED = ["scaled_modified_bessel_k0", "scaled_modified_bessel_k1"]
CHEBYSHEV = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
OTHERS = ["hermite_polynomial_h", "hermite_polynomial_he"]
OTHERS += ["laguerre_polynomial_l", "legendre_polynomial_p"]
COMPLEX = ["sqrt", "log", "log10", "log1p", "expm1", "sin", "cos", "tan", "sinh", "cosh"]
COMPLEX += ["tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"]


@case((torch.float64, torch.float32), **LOOSE)
def gamma_functions(dtype):
    x, finite = given(SPECIAL, dtype), given([0, 1e-3, 0.5, -2.5, 7, 60], dtype)
    yield op("lgamma", x), op("digamma", x), op("mvlgamma", finite + 4, 3)
    yield op("polygamma", 1, finite), op("polygamma_", finite.clone(), 2)
    yield op("special_zeta", finite[:, None], finite), op("special_zeta.other_scalar", finite, 2)
    yield op("special_zeta.self_scalar", 3, finite)
    yield op("igamma", x[:, None], x), op("igammac", x[:, None], x)


@case((torch.float64, torch.float32), **LOOSE)
def normal_and_bessel_functions(dtype):
    x = given(SPECIAL, dtype)
    yield op("erfinv", x), op("i0", x), op("special_xlog1py", x[:, None], x)
    yield op("special_xlog1py.self_scalar", 0, x), op("special_xlog1py.other_scalar", x, 2)
    for name in ["erfcx", "ndtr", "log_ndtr", "ndtri", "entr", *BESSEL, *MODIFIED, *SCALED]:
        yield op(f"special_{name}", x)


@case(rtol=1e-9, atol=1e-9)
def orthogonal_polynomials():
    x = given([[-1], [-0.3], [0], [0.8], [1], [2.5]], torch.float64)
    degrees = given([-2, -0.5, 0, 1, 2, 3.7, 41], torch.float64)
    for name in CHEBYSHEV + OTHERS:
        yield op(f"special_{name}", x, degrees), op(f"special_{name}.n_scalar", x, 4)
        yield op(f"special_{name}.x_scalar", 0.3, degrees)


@case(FLOATS, rtol=0, atol=0)
def bits_of_numbers(dtype):
    x = given([*SPECIAL, torch.finfo(dtype).tiny / 4, torch.finfo(dtype).max], dtype)
    yield op("nextafter", x[:, None], x), op("frexp.Tensor", x)
    whole = given([0, 1, -12, 18, 7540113804746346429, 4660046610375530309])
    yield op("gcd", whole[:, None], whole), op("lcm", whole[:4, None], whole[:4])


@case((torch.complex64,), rtol=2e-6, atol=1e-30)
def complex_functions_on_their_branch_cuts(dtype):
    parts = [0.0, -0.0, 1e-9, 0.5, -0.75, 2.0, -3.0, 30.0]
    z = given([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    for name in COMPLEX:
        yield op(name, z)


@case((torch.complex64,), SIZES, rtol=2e-5, atol=2e-5)
def complex_arithmetic(dtype):
    z, w = normal(3, 5, dtype=dtype), normal(5, dtype=dtype)
    yield z**w, z**2.5, 2**z, z.rsqrt(), z.log2(), z.exp2(), z.sigmoid(), z.sinc(), z.lerp(w, 0.3)
    yield z.logaddexp(w), z.logsumexp(1), z.logcumsumexp(1), z.var(1), z.prod(), z.cumprod(1)
    yield (
        op("l1_loss", z, w),
        op("silu", z),
        op("istft", z, 3, 1, window=w[:3], return_complex=True),
    )
    yield given([complex(math.nan, 1), cmath.infj], dtype).nan_to_num()


@case(FLOATS[:1], SIZES)
def running_sums_of_exponentials(dtype):
    rows = [
        [-math.inf, -math.inf, -900, -901, 0, 1e4, 3],
        [0, math.inf, math.inf, 1, math.nan, 2, 3],
    ]
    yield op("logcumsumexp", given(rows, dtype), 1), op("logcumsumexp", normal(37, 3), 0)


@case(sizes=SIZES)
def spectrograms():
    x, window = normal(2, 50), normal(6).abs() + 0.5
    spectra = op("stft.center", x, 8, 3, 6, window, return_complex=True)
    yield spectra, op("stft", x[0], 8, normalized=True, onesided=False, return_complex=False)
    yield op("istft", spectra, 8, 3, 6, window), op("istft", spectra[0], 9, length=40)


@case(sizes=SIZES)
def temporal_classification():
    scores, grad = (
        normal(7, 3, 5, dtype=torch.float64).log_softmax(2),
        normal(3, dtype=torch.float64),
    )
    targets = given([[1, 1, 2], [3, 3, 3], [4, 2, 1]])
    # The second target needs more frames than it has.
    lengths = [7, 4, 5], [3, 3, 0]
    tensors = [given(each) for each in lengths]
    yield op("ctc_loss.IntList", scores, targets[:2].flatten(), *lengths, 0, 1, True)
    yield op("ctc_loss.Tensor", scores, targets, *tensors, 0, 0)
    for overload, operands, ignores in ("", lengths, True), (".Tensor", tensors, False):
        losses, paths = op(f"_ctc_loss{overload}", scores, targets, *operands)
        saved = losses, paths, 0, ignores
        yield losses, op(f"_ctc_loss_backward{overload}", grad, scores, targets, *operands, *saved)


@case(sizes=SIZES)
def runs_of_equal_elements():
    x, rows = given([[2, math.nan, 1], [1, 1, 2]]), integers(0, 2, 9, 3)
    yield op("_unique", rows, True, True), op("_unique2", x, True, True, True)
    yield op("unique_dim", rows, 0), op("unique_dim_consecutive", rows, 1)
    yield op("unique_consecutive", rows, True, True), op("mode", rows, 0)


@case(sizes=SIZES)
def quantiles_and_histograms():
    x, gaps, q = normal(6, 2), given([[2, math.nan, 1, 5], [math.nan] * 4]), given([0, 0.3, 1])
    yield op("nanmedian", gaps), op("nanmedian.dim", gaps, 1)[0], op("quantile", x, q, 0, True)
    yield op("quantile.scalar", gaps, 0.5, 0), op("nanquantile.scalar", gaps, 0.6)
    yield op("nanquantile", gaps, q, 1, interpolation="nearest")
    yield op("histogram.bin_ct", x, 4, density=True), op("histogram.bins_tensor", x, q, weight=x)
    yield op("_histogramdd_bin_edges", x, [2, 3]), op("_histogramdd_from_bin_cts", x, [2, 3])
    yield op("_histogramdd_from_bin_tensors", x, [q, q])
    yield op("segment_reduce", x, "mean", lengths=given([2, 0, 4]))
    yield op("segment_reduce", x, "max", offsets=given([0, 1, 1, 6]), initial=0)


@case(sizes=SIZES)
def further_selections():
    x, places = normal(4, 3), given([1, -2, 1])
    yield op("put", x, places, x[0], True), op("embedding_renorm", x, places, 0.5, 2.0)
    yield op("nonzero_static", x > 0, size=9), op("masked_scatter_backward", x, x[0] > 0, [7, 2])
    yield op("equal", x, x), op("equal", x, x[:2]), op("allclose", x, x + 1e-3, 0.0, 1e-2)
    lengths = normal(4, 1)
    norms = op("_weight_norm_interface", x, lengths)[1]
    yield op("_weight_norm_interface_backward", normal(4, 3), x, lengths, norms, 0)
    yield op("_grouped_mm", normal(4, 4), normal(4, 4), given([], torch.int32))
    yield op("einsum", "a,b,b->a", [x[0], x[1], x[2]], path=[1, 2, 0, 1])


@case(sizes=SIZES)
def fractional_pooling():
    for dims in (2, 3):
        x, geometry = normal(2, 3, *[7, 9, 8][:dims]), ([2, 3, 2][:dims], [4, 5, 3][:dims])
        y, places = op(f"fractional_max_pool{dims}d", x, *geometry, normal(2, 3, dims).sigmoid())
        yield y, places, op(f"fractional_max_pool{dims}d_backward", y, x, *geometry, places)


@case(sizes=SIZES, rtol=0, atol=0)
def resized_bytes():
    image = integers(0, 256, 1, 3, 13, 17, dtype=torch.uint8)
    yield op("upsample_bilinear2d", image, [20, 9], False)
    yield op("upsample_bicubic2d", image, [13, 30], True)
    yield op("_upsample_bicubic2d_aa", image, [5, 7], False)


@case(sizes=SIZES)
def packed_sequences():
    data, counts = normal(9, 4), given([3, 3, 2, 1])
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
        weights = [normal(gates * 5, width) for width in (4, 5, 4, 5)]
        state = [normal(2, 3, 5), normal(2, 3, 5)] if name == "lstm" else normal(2, 3, 5)
        yield op(f"{name}.data", data, counts, state, weights, False, 1, 0.0, False, True)


@case(sizes=SIZES)
def gradients_of_grid_sampling():
    for dims, methods in (2, [0, 1, 2]), (3, [0]):
        sizes = [(2, 3, *[4, 3, 2][:dims]), (2, 3, *[5, 6, 3][:dims]), (2, *[4, 3, 2][:dims], dims)]
        operands = [normal(*each, dtype=torch.float64) for each in sizes]
        for method, outside in itertools.product(methods, range(3)):
            aligns = (method + outside + dims) % 2 == 0
            yield op(
                f"grid_sampler_{dims}d_backward", *operands, method, outside, aligns, [True] * 2
            )

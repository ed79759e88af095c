"""The single ops that `bench.ops` times, in sizes that models use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
Maker = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Op:
    name: str
    family: str
    function: Callable[..., Any]
    makers: tuple[Maker, ...]


def normal(*sizes: int, dtype: torch.dtype = torch.float32) -> Maker:
    return lambda: torch.randn(sizes, dtype=dtype)


def uniform(low: float, high: float, *sizes: int) -> Maker:
    return lambda: torch.empty(sizes).uniform_(low, high)


def integers(end: int, *sizes: int) -> Maker:
    return lambda: torch.randint(end, sizes)


def distinct(*sizes: int) -> Maker:
    """Floats without ties, whose order PyTorch would leave open."""
    return lambda: torch.randperm(torch.Size(sizes).numel()).reshape(sizes) / 1024 - 100


def well_conditioned(count: int, size: int) -> Maker:
    """Positive-definite matrices."""

    def make() -> torch.Tensor:
        x = torch.randn(count, size, size)
        return x @ x.mT / size + torch.eye(size)

    return make


def _resize(mode: str, *size: int, antialias: bool = False) -> Callable[..., torch.Tensor]:
    return partial(functional.interpolate, size=size, mode=mode, antialias=antialias)


def _convolve_backward(
    grad: torch.Tensor, image: torch.Tensor, weight: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    groups, wanted = image.shape[1] // weight.shape[1], [True, True, False]
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], groups
    return tuple(aten.convolution_backward(grad, image, weight, None, *geometry, wanted)[:2])


_MATRIX, _MAPS = normal(1024, 1024), normal(8, 64, 56, 56)
_POSITIVE, _TOKENS = uniform(0.1, 4, 1024, 1024), normal(8, 256, 768)

# For each op its function, and then what makes each of its operands.
_FAMILIES: dict[str, dict[str, tuple[Any, ...]]] = {
    "elementwise": {
        "add": (torch.add, _MATRIX, _MATRIX),
        "where": (lambda x, y: torch.where(x > 0, x, y), _MATRIX, _MATRIX),
        "to-bf16": (lambda x: x.to(torch.bfloat16), _MATRIX),
        "gelu": (functional.gelu, _MATRIX),
        "silu": (functional.silu, _MATRIX),
        "mish": (functional.mish, _MATRIX),
        "exp": (torch.exp, _MATRIX),
        "exp-f64": (torch.exp, normal(512, 1024, dtype=torch.float64)),
        "log2": (torch.log2, _POSITIVE),
        "pow": (torch.pow, _POSITIVE, _MATRIX),
        "pow-scalar": (lambda x: x**2.4, _POSITIVE),
        "exp2": (torch.exp2, _MATRIX),
        "sin": (torch.sin, _MATRIX),
        "tan": (torch.tan, _MATRIX),
        "acos": (torch.acos, uniform(-1, 1, 1024, 1024)),
        "atan2": (torch.atan2, _MATRIX, _MATRIX),
        "sinh": (torch.sinh, _MATRIX),
        "erfc": (torch.erfc, _MATRIX),
        "remainder": (torch.remainder, _MATRIX, _POSITIVE),
        "logaddexp2": (torch.logaddexp2, _MATRIX, _MATRIX),
        "heaviside": (torch.heaviside, _MATRIX, _MATRIX),
        "fake-quantize": (
            lambda x: torch.fake_quantize_per_tensor_affine(x, 0.125, 0, -128, 127),
            _MATRIX,
        ),
        "complex-tanh": (lambda x: torch.view_as_complex(x).tanh(), uniform(-1, 1, 512, 1024, 2)),
        "complex-log": (lambda x: torch.view_as_complex(x).log(), uniform(-1, 1, 512, 1024, 2)),
    },
    "special": {
        "lgamma": (torch.lgamma, _POSITIVE),
        "digamma": (torch.digamma, _POSITIVE),
        "trigamma": (lambda x: x.polygamma(1), _POSITIVE),
        "igamma": (torch.igamma, uniform(0.1, 40, 256, 1024), uniform(0.1, 40, 256, 1024)),
        "erfinv": (torch.erfinv, uniform(-0.999, 0.999, 1024, 1024)),
        "log-ndtr": (torch.special.log_ndtr, _MATRIX),
        "i0e": (torch.special.i0e, _MATRIX),
        "legendre": (
            lambda x: torch.special.legendre_polynomial_p(x, 8),
            uniform(-1, 1, 256, 1024),
        ),
    },
    "linalg": {
        "solve-triangular": (
            partial(torch.linalg.solve_triangular, upper=False),
            well_conditioned(128, 64),
            normal(128, 64, 128),
        ),
        "cholesky": (torch.linalg.cholesky, well_conditioned(4, 256)),
        "solve": (torch.linalg.solve, well_conditioned(4, 256), normal(4, 256, 8)),
        "inverse-small": (torch.linalg.inv, well_conditioned(10_000, 4)),
        "slogdet": (lambda x: tuple(torch.linalg.slogdet(x)), well_conditioned(8, 64)),
        "qr": (lambda x: tuple(torch.linalg.qr(x)), normal(512, 128)),
        "svdvals": (torch.linalg.svdvals, normal(128, 128)),
        "eigvalsh": (torch.linalg.eigvalsh, well_conditioned(1, 128)),
        "matrix-exp": (torch.linalg.matrix_exp, well_conditioned(4, 128)),
    },
    "reduction": {
        "sum": (torch.sum, _POSITIVE),
        "sum-rows": (lambda x: x.sum(1), _MATRIX),
        "sum-columns": (lambda x: x.sum(0), _MATRIX),
        "argmax": (lambda x: x.argmax(-1), normal(32, 50257)),
        "var": (lambda x: x.var(-1), _TOKENS),
        "logsumexp": (lambda x: x.logsumexp(-1), _MATRIX),
        "renorm": (lambda x: x.renorm(2, 0, 1), _MATRIX),
        "cross-entropy": (functional.cross_entropy, normal(64, 32000), integers(32000, 64)),
    },
    "scan": {
        "cumsum": (lambda x: x.cumsum(1), _MATRIX),
        "cumsum-columns": (lambda x: x.cumsum(0), _MATRIX),
        "cumsum-long": (lambda x: x.cumsum(0), normal(1_000_000)),
        "cumsum-i64": (lambda x: x.cumsum(1), integers(2, 64, 4096)),
        "cumprod": (lambda x: x.cumprod(1), uniform(0.99, 1.01, 1024, 1024)),
        "logcumsumexp": (lambda x: x.logcumsumexp(1), _MATRIX),
        "cummax": (lambda x: tuple(x.cummax(1)), _MATRIX),
    },
    "sorting": {
        "topk": (lambda x: tuple(x.topk(50)), distinct(8, 50_000)),
        "topk-experts": (lambda x: tuple(x.topk(8)), distinct(2048, 64)),
        "sort": (lambda x: tuple(x.sort()), distinct(256, 1024)),
        "argsort-long": (lambda x: x.argsort(descending=True), distinct(100_000)),
        "median": (lambda x: tuple(x.median(1)), distinct(256, 1001)),
        "kthvalue": (lambda x: tuple(x.kthvalue(9000)), distinct(16, 10_000)),
        "unique": (lambda x: x.unique(return_counts=True), integers(5000, 200_000)),
        "mode": (lambda x: x.mode(1).values, integers(100, 256, 1024)),
        "quantile": (lambda x: x.quantile(0.9, 1), normal(256, 1024)),
        "isin": (torch.isin, integers(1 << 20, 100_000), integers(1 << 20, 100_000)),
        "bincount": (torch.bincount, integers(1000, 1 << 20)),
        "searchsorted": (lambda x: torch.searchsorted(torch.arange(1000) / 250, x), _POSITIVE),
    },
    "fourier": {
        "rfft": (torch.fft.rfft, normal(256, 1024)),
        "rfft-frames": (torch.fft.rfft, normal(3000, 400)),
        "rfft-prime": (torch.fft.rfft, normal(64, 4099)),
        "irfft": (torch.fft.irfft, normal(256, 513, dtype=torch.complex64)),
        "fft-long": (torch.fft.fft, normal(65536, dtype=torch.complex64)),
        "stft": (
            lambda x, w: x.stft(400, 160, window=w, return_complex=True),
            normal(4, 160_000),
            normal(400),
        ),
        "rfft2": (torch.fft.rfft2, normal(32, 128, 128)),
    },
    "resizing": {
        "nearest": (_resize("nearest", 112, 112), normal(2, 64, 56, 56)),
        "bilinear": (_resize("bilinear", 128, 128), normal(2, 64, 64, 64)),
        "bilinear-down": (_resize("bilinear", 224, 224), normal(4, 3, 480, 640)),
        "bilinear-antialiased": (
            _resize("bilinear", 224, 224, antialias=True),
            normal(4, 3, 480, 640),
        ),
        "bicubic": (_resize("bicubic", 448, 448), normal(2, 3, 224, 224)),
        "trilinear": (_resize("trilinear", 32, 64, 64), normal(1, 8, 16, 32, 32)),
        "bilinear-backward": (
            lambda x: aten.upsample_bilinear2d_backward(x, [128, 128], [2, 32, 64, 64], False),
            normal(2, 32, 128, 128),
        ),
        "grid-sample": (
            partial(functional.grid_sample, align_corners=False),
            normal(4, 16, 64, 64),
            uniform(-1, 1, 4, 64, 64, 2),
        ),
    },
    "indexing": {
        "embedding": (functional.embedding, integers(10_000, 8, 256), normal(10_000, 512)),
        "embedding-backward": (
            lambda grad, ids: aten.embedding_dense_backward(grad, ids, 8000, -1, False),
            normal(8, 256, 256),
            integers(8000, 8, 256),
        ),
        "embedding-bag": (functional.embedding_bag, integers(50_000, 512, 32), normal(50_000, 64)),
        "gather": (lambda x, at: x.gather(1, at), _MATRIX, integers(1024, 1024, 512)),
        "index-select": (lambda x, at: x.index_select(1, at), _MATRIX, integers(1024, 512)),
        "scatter-add": (
            lambda x, at, y: x.scatter_add(1, at, y),
            _MATRIX,
            integers(1024, 1024, 512),
            normal(1024, 512),
        ),
        "scatter-add-rows": (
            lambda x, at, y: x.scatter_add(0, at[:, None].expand_as(y), y),
            normal(5000, 64),
            integers(5000, 20_000),
            normal(20_000, 64),
        ),
        "index-add": (
            lambda x, at, y: x.index_add(0, at, y),
            normal(5000, 128),
            integers(5000, 10_000),
            normal(10_000, 128),
        ),
        "index-put": (
            lambda x, at, y: x.index_put((at[0], at[1]), y, accumulate=True),
            _MATRIX,
            integers(1024, 2, 100_000),
            normal(100_000),
        ),
    },
    "movement": {
        "cat": (lambda x, y: torch.cat([x, y], 1), _MAPS, _MAPS),
        "stack-last": (lambda x, y: torch.stack([x, y], -1), _MATRIX, _MATRIX),
        "transpose": (lambda x: x.T.contiguous(), _MATRIX),
        "channels-last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), _MAPS),
        "pad": (lambda x: functional.pad(x, (1, 1, 1, 1)), _MAPS),
        "pad-reflect": (lambda x: functional.pad(x, (3, 3, 3, 3), "reflect"), _MAPS),
        "flip": (lambda x: x.flip(1), _MATRIX),
        "roll": (lambda x: x.roll((3, 3), (2, 3)), _MAPS),
        "pixel-shuffle": (lambda x: functional.pixel_shuffle(x, 2), _MAPS),
        "unfold": (lambda x: functional.unfold(x, 3, padding=1), normal(2, 32, 56, 56)),
    },
    "norm": {
        "softmax": (lambda x: x.softmax(-1), _MATRIX),
        "softmax-channels": (lambda x: x.softmax(1), _MAPS),
        "layer-norm": (
            lambda x, w, b: functional.layer_norm(x, [768], w, b),
            _TOKENS,
            normal(768),
            normal(768),
        ),
        "group-norm": (lambda x: functional.group_norm(x, 32), _MAPS),
        "batch-norm": (lambda x: functional.batch_norm(x, None, None, training=True), _MAPS),
    },
    "pooling": {
        "max-pool": (lambda x: functional.max_pool2d(x, 3, 2, 1), _MAPS),
        "avg-pool": (lambda x: functional.avg_pool2d(x, 2), _MAPS),
        "adaptive-avg-pool": (lambda x: functional.adaptive_avg_pool2d(x, 6), _MAPS),
    },
    "convolution": {
        "conv1d": (
            partial(functional.conv1d, padding=2),
            normal(4, 128, 1000),
            normal(128, 128, 5),
        ),
        "conv2d": (partial(functional.conv2d, padding=1), _MAPS, normal(64, 64, 3, 3)),
        "conv3d": (
            partial(functional.conv3d, padding=1),
            normal(1, 16, 16, 56, 56),
            normal(32, 16, 3, 3, 3),
        ),
        "conv-depthwise": (
            partial(functional.conv2d, padding=1, groups=64),
            _MAPS,
            normal(64, 1, 3, 3),
        ),
        "conv-transpose2d": (
            partial(functional.conv_transpose2d, stride=2, padding=1),
            normal(4, 128, 32, 32),
            normal(128, 64, 4, 4),
        ),
        "conv-backward": (_convolve_backward, _MAPS, _MAPS, normal(64, 64, 3, 3)),
        "conv-depthwise-backward": (_convolve_backward, _MAPS, _MAPS, normal(64, 1, 3, 3)),
    },
    "product": {
        "matmul": (torch.matmul, normal(512, 1024), _MATRIX),
        "matvec": (torch.mv, normal(4096, 1024), normal(1024)),
        "bmm": (torch.bmm, normal(96, 128, 64), normal(96, 64, 128)),
        "attention": (functional.scaled_dot_product_attention, *[normal(2, 12, 256, 64)] * 3),
        "dot": (torch.dot, uniform(0, 1, 1 << 20), uniform(0, 1, 1 << 20)),
        "bilinear-form": (
            functional.bilinear,
            normal(256, 64),
            normal(256, 64),
            normal(64, 64, 64),
        ),
        "cdist": (torch.cdist, normal(512, 128), normal(512, 128)),
    },
}

OPS = [
    Op(name, family, function, tuple(makers))
    for family, members in _FAMILIES.items()
    for name, (function, *makers) in members.items()
]

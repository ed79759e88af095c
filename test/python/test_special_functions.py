"""Special functions against mpmath over their whole range. PyTorch's own are less accurate."""

import os

import mpmath as mp
import pytest
import torch
from harness import Program, load_together
from torch import special

COUNT = int(os.environ.get("RUSHLIGHT_SPECIAL_POINTS", "12"))


def spread(*ranges):
    """Points in each range, whose ends have one sign. Their logarithms are uniform."""
    generator, parts = torch.Generator().manual_seed(0), []
    for ends in torch.tensor(ranges, dtype=torch.float64):
        shares = torch.rand(COUNT, dtype=torch.float64, generator=generator)
        parts.append(ends[0].sign() * torch.lerp(*ends.abs().log(), shares).exp())
    return torch.cat(parts)


POSITIVE = spread((1e-300, 1e-3), (1e-3, 1), (0.9, 2.2), (2, 30), (30, 700))
SIGNED = torch.cat([POSITIVE, -POSITIVE])
LARGE, NEGATIVE = spread((700, 1e300)), spread((-1e-9, -0.5), (-0.5, -12), (-12, -1e3))
SMALL, NEAR_ONE = spread((1e-300, 1e-9), (1e-9, 0.1), (0.1, 0.9)), 1 - spread((1e-15, 0.1))
SHAPES = spread((1e-12, 1), (1, 20), (20, 100), (100, 1e4)).repeat(3)
LIMITS = torch.cat(
    [
        spread((1e-9, 1), (0.5, 3), (3, 40), (40, 200)),
        (SHAPES * spread(*[(0.3, 2.5)] * 3, (0.9, 1.1)).repeat(3))[: 4 * COUNT],
        (SHAPES + SHAPES.sqrt() * spread(*[(0.01, 3)] * 12))[: 4 * COUNT],
    ]
)


def find_quantile(p):
    start = special.ndtri(torch.tensor(float(p), dtype=torch.float64)).item()
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), start, solver="newton")


def scale_erfc(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def log_normal_cdf(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


# The function, its reference, its operands, the relative error, and the absolute one near zeros.
FUNCTIONS = {
    "lgamma": (torch.lgamma, mp.loggamma, [torch.cat([POSITIVE, LARGE])], 2e-15, 0),
    "lgamma-negative": (torch.lgamma, lambda x: mp.loggamma(x).real, [NEGATIVE], 2e-15, 2e-15),
    "digamma": (torch.digamma, mp.digamma, [torch.cat([POSITIVE, LARGE, NEGATIVE])], 2e-15, 4e-15),
    "trigamma": (lambda x: x.polygamma(1), lambda x: mp.psi(1, x), [SIGNED], 2e-15, 0),
    "polygamma": (lambda x: x.polygamma(5), lambda x: mp.psi(5, x), [SIGNED], 4e-15, 0),
    "zeta": (
        special.zeta,
        mp.zeta,
        [1 + spread((1e-9, 1), (1, 40)), spread((2, 9), (0.1, 3))],
        1e-14,
        0,
    ),
    "erfinv": (torch.erfinv, mp.erfinv, [torch.cat([SMALL, -NEAR_ONE])], 2e-15, 0),
    "ndtri": (special.ndtri, find_quantile, [torch.cat([SMALL, NEAR_ONE])], 2e-15, 0),
    "erfcx": (special.erfcx, scale_erfc, [torch.cat([POSITIVE, LARGE])], 2e-15, 0),
    "log_ndtr": (special.log_ndtr, log_normal_cdf, [SIGNED], 2e-13, 1e-300),
    "igamma": (
        torch.igamma,
        lambda a, x: mp.gammainc(a, 0, x, True),
        [SHAPES, LIMITS],
        2e-12,
        1e-300,
    ),
    "igammac": (
        torch.igammac,
        lambda a, x: mp.gammainc(a, x, mp.inf, True),
        [SHAPES, LIMITS],
        2e-12,
        1e-300,
    ),
    "i0": (torch.i0, lambda x: mp.besseli(0, x), [SIGNED], 2e-15, 0),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [SIGNED], 2e-15, 0),
    "j0": (special.bessel_j0, lambda x: mp.besselj(0, x), [SIGNED], 2e-15, 4e-15),
    "j1": (special.bessel_j1, lambda x: mp.besselj(1, x), [SIGNED], 2e-15, 4e-15),
    "y0": (special.bessel_y0, lambda x: mp.bessely(0, x), [POSITIVE], 2e-15, 4e-15),
    "y1": (special.bessel_y1, lambda x: mp.bessely(1, x), [POSITIVE], 2e-15, 4e-15),
    "k0": (special.modified_bessel_k0, lambda x: mp.besselk(0, x), [POSITIVE], 1e-14, 0),
    "k1": (special.modified_bessel_k1, lambda x: mp.besselk(1, x), [POSITIVE], 1e-14, 0),
    "airy": (special.airy_ai, mp.airyai, [spread((-1e-3, -11), (-9, -30), (0.1, 3))], 0, 2e-14),
    "airy-decaying": (special.airy_ai, mp.airyai, [spread((2, 12), (10, 100))], 3e-13, 0),
}


@pytest.fixture(scope="module")
def results():
    programs = [Program(function, *inputs) for function, _, inputs, *_ in FUNCTIONS.values()]
    loaded = zip(FUNCTIONS, programs, load_together(programs), strict=True)
    return {name: program.run_here(function=function)["0"] for name, program, function in loaded}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_mpmath(name, results):
    _, reference, inputs, relative, absolute = FUNCTIONS[name]
    with mp.workdps(30):
        exact = [float(reference(*map(mp.mpf, point))) for point in torch.stack(inputs, 1).tolist()]
    torch.testing.assert_close(results[name].tolist(), exact, rtol=relative, atol=absolute)


def test_erfinv_in_single_precision():
    ends = 1 - torch.arange(20_000) * 2.0**-24
    x = torch.cat([torch.linspace(-1, 1, 200_001), ends, torch.logspace(-37, 0, 1000)])
    actual = Program(torch.erfinv, x).run_here()["0"]
    torch.testing.assert_close(actual.double(), x.double().erfinv(), rtol=1e-6, atol=0)

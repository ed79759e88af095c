"""Fourier transforms of awkward lengths and layouts, which must be as accurate as PyTorch's."""

import pytest
import torch
from harness import Program, load_together
from kernel_listing import get_forms
from torch import fft


def assert_accurate(function, compiled, x):
    """Compares with PyTorch's result in f64. Its own error in f32 is 1 to 3 units."""
    result, expected = compiled(x), function(x.to(torch.promote_types(x.dtype, torch.float64)))
    result = result[0] if isinstance(result, tuple | list) else result
    assert (result.shape, result.dtype) == (expected.shape, function(x).dtype)
    units = 4 if x.real.dtype == torch.float32 else 10
    error = (result - expected).norm()
    assert error <= units * torch.finfo(x.dtype).eps * expected.norm(), (x.shape, error)


def check(function, *sizes, dtype=torch.complex64):
    x = torch.randn(sizes, dtype=dtype)
    assert_accurate(function, load_together([Program(function, x)])[0], x)


@pytest.mark.parametrize("length", [1, 2, 8, 11 * 13, 23, 29, 60, 64, 400, 1009, 2048, 4374])
def test_rows(length):
    check(fft.fft, 19, length)


@pytest.mark.parametrize(
    "sizes", [(2, 48, 35), (100, 2), (3000, 2), (37, 5), (1, 20), (2, 7, 1)], ids=str
)
def test_columns(sizes):
    check(lambda x: fft.ifft(x, dim=-2), *sizes)


@pytest.mark.parametrize(("points", "length"), [(50, 50), (50, 31), (50, 128), (50, 1), (0, 6)])
def test_real_transforms_cut_or_fill_their_operand(points, length):
    check(lambda x: fft.rfft(x, length, norm="ortho"), 9, points, dtype=torch.float32)
    check(lambda x: fft.irfft(x, length), 9, points)


def test_doubles():
    check(fft.rfft, 9, 30, dtype=torch.float64)
    check(fft.ifft, 3, 331, dtype=torch.complex128)


def test_several_axes():
    aten = torch.ops.aten
    check(lambda x: aten._fft_r2c(x, [0, 2], 1, True), 12, 3, 37, dtype=torch.float32)
    check(lambda x: aten._fft_c2r(x, [2, 1], 2, 20), 2, 11, 18)


@pytest.mark.parametrize("dim", [-1, 0])
def test_symbolic_sizes(dim):
    def function(x):
        return fft.rfft(x, dim=dim)

    (compiled,) = load_together([Program(function, torch.randn(3, 4), sizes="unknown")])
    for length in [*range(1, 34), 64, 97, 128, 210, 400, 2049, 4096, 10_007, 44_100]:
        for count in (1, 3, 17):
            x = torch.randn(count, length).movedim(1, dim).contiguous()
            assert_accurate(function, compiled, x)


def test_a_nan_stays_in_its_row_and_the_ends_are_real():
    for length in (30, 74):
        x = torch.randn(20, length)
        x[3, 5] = torch.nan
        result = Program(fft.rfft, x).run_here()["0"]
        assert result.isnan().any(1).nonzero().flatten().tolist() == [3]
        assert not result[:, [0, -1]].imag.any()


def test_one_kernel_applies_the_window_and_transforms():
    x, window = torch.randn(5, 4099), torch.randn(4099)
    assert get_forms(Program(lambda x, w: fft.irfft(fft.rfft(x * w)), x, window)) == ["fourier"] * 2

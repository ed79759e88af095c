"""What PyTorch does with 8-bit floats on a CPU. test_minifloats.py has the rest."""

import torch
from harness import argument, op

from . import ALL_SIZES, bools, case, given, normal, special

FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


def minifloats(dtype, *sizes):
    return argument(lambda: (torch.randn(sizes) * 4).to(dtype))


@case(FLOAT8S, ALL_SIZES[:2])
def moving_minifloats(dtype):
    x, y, odd = minifloats(dtype, 3, 5), minifloats(dtype, 3, 5), special(dtype)
    yield torch.cat([x, y.t().reshape(3, 5)], 1), x[given([2, 0])], torch.where(bools(3, 5), x, y)
    yield op("constant_pad_nd", x, [1, 2], 1.3), torch.full((2,), -0.3, dtype=dtype), x.flip(0)
    yield x.view(torch.uint8), x.to(torch.int32), odd.bool(), x.double(), x.to(torch.float8_e5m2)
    yield odd.isnan(), odd.isinf(), odd.abs().float(), x == y, x != 1.3, x * y, x[1, 2].item()
    yield op("is_floating_point", x), torch.zeros_like(x), given([1, 300, -7]).to(dtype).float()
    y[1:, ::2] = normal(2, 3)


@case(FLOAT8S[:2], ALL_SIZES[:2], rtol=1e-5, atol=1e-4)
def scaled_products(dtype):
    a, b = normal(5, 32).to(FLOAT8S[0]), normal(48, 32).to(dtype).t()
    one, other, rows, columns = given(0.5), given([0.03]), normal(5, 1), normal(1, 48)
    wide, bias = torch.float32, normal(48)
    yield op("_scaled_mm", a, b, one, other, bias, None, wide)
    yield op("_scaled_mm", a, b, rows, columns, None, None, wide)
    for narrow in None, dtype:
        yield op("_scaled_mm", a, b, one, one, None, given(4.0), narrow).float()
    yield op("_scaled_mm_v2", a, b, [one], [0], [0], [other], [0], [0], None, wide)
    yield op("_scaled_mm_v2", a, b, [rows], [1], [], [columns], [1], [], bias, wide, [1, 0])

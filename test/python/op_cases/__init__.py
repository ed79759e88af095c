"""Programs that together call every op definition. test_ops.py compares them with PyTorch."""

import math
from functools import partial

import torch
from harness import argument

CASES = {}
FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
ALL_SIZES = ("static", "symbolic", "unknown")
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-6, 60.0, -60.0]


def case(dtypes=(), sizes=("static",), **tolerances):
    """Registers a generator of results, once for each of `dtypes` and each way to declare sizes."""

    def register(function):
        for dtype in dtypes or [None]:
            for how in sizes if dtype is None or dtype == dtypes[0] else sizes[:1]:
                name = f"{function.__name__}-{dtype}-{how}".replace("torch.", "")
                bound = function if dtype is None else partial(function, dtype)
                CASES[name.replace("-None", "")] = (bound, how, tolerances)
        return function

    return register


def given(values, dtype=None):
    return argument(torch.tensor, values, dtype=dtype)


def normal(*sizes, dtype=torch.float32):
    return argument(torch.randn, sizes, dtype=dtype)


def integers(low, high, *sizes, dtype=torch.int64):
    return argument(torch.randint, low, high, sizes, dtype=dtype)


def bools(*sizes):
    return integers(0, 2, *sizes, dtype=torch.bool)


def special(dtype=torch.float32):
    """An odd number of floats, with the troublesome ones first."""
    return argument(lambda: torch.cat([torch.tensor(SPECIAL), torch.randn(25) * 2]).to(dtype))

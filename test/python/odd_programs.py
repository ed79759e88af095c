"""Functions that reach every kernel template, at sizes that fit no vector or tile."""

import torch
from harness import Program, argument
from torch.nn import functional

TOLERANCES = {"rtol": 1e-3, "atol": 1e-4}


def whole(*sizes, dtype=torch.float32):
    """Products of such numbers are exact in any order."""
    return torch.randint(-2, 3, sizes).to(dtype)


def weight(*sizes, dtype=torch.float32):
    with Program.current.paused():
        return whole(*sizes, dtype=dtype)


def packed_matmuls():
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        right = weight(67, 83, dtype=dtype)
        for rows in (1, 37):
            yield argument(whole, rows, 67, dtype=dtype) @ right
    yield torch.relu(argument(whole, 301, 7) @ weight(7, 19) + weight(19))
    yield argument(whole, 53, 4099) @ weight(4099, 21)


def unpacked_matmuls():
    left, right = argument(whole, 211, 269), argument(whole, 269, 77)
    yield left @ right, right.T @ left.T, left.T @ left[:, :31], left[:3] @ left.T
    yield left[:2] @ argument(whole, 269, 331)
    yield argument(whole, 3, 13, 5) @ argument(whole, 3, 5, 17)
    yield argument(whole, 9, 33, dtype=torch.float64) @ argument(whole, 33, 11, dtype=torch.float64)
    left, right = (argument(whole, rows, 45, dtype=torch.bfloat16) for rows in (37, 21))
    yield left @ right.T, left.T @ left[:, :31], left[:, :21] @ right


def byte_matmuls():
    def draw(dtype, *sizes):
        with Program.current.paused():
            return torch.randint(256, sizes).to(dtype)

    signed, unsigned = torch.int8, torch.uint8
    for left, right in (unsigned, signed), (signed, signed), (signed, unsigned):
        yield argument(draw, left, 37, 67).int() @ draw(right, 67, 83).int()
    x, y = argument(draw, unsigned, 13, 128).int(), argument(draw, signed, 70, 128).int()
    yield x[:1] @ draw(signed, 128, 64).int(), x @ y.T, y.T @ y[:, :21], x[:2] @ y.T


def convolutions():
    image = argument(whole, 1, 5, 13, 11)
    yield functional.conv2d(image, weight(7, 5, 3, 3), weight(7), padding=1)
    yield functional.conv2d(image, argument(whole, 3, 5, 2, 3), stride=2)
    yield functional.conv2d(image, weight(5, 1, 3, 3), padding=1, groups=5)
    yield functional.conv2d(argument(whole, 1, 129, 15, 13), weight(131, 129, 3, 3), padding=1)
    yield functional.max_pool2d(image, 3, 2, 1), functional.avg_pool2d(image, 2)
    x, dy = (argument(whole, 2, *sizes, 19).movedim(-1, 1) for sizes in ((7, 21), (4, 11)))
    geometry = [2, 2], [1, 1], [1, 1], False, [0, 0], 19
    yield torch.ops.aten.convolution_backward(
        dy, x, weight(19, 1, 3, 3), None, *geometry, [True, True, False]
    )[:2]
    yield functional.conv1d(argument(whole, 1, 16, 23), weight(1, 16, 5), padding=2)
    yield functional.conv2d(argument(whole, 1, 3, 9, 23), weight(21, 3, 3, 3), stride=2, padding=1)


def attention():
    attend = functional.scaled_dot_product_attention
    keys, values = argument(torch.randn, 1, 2, 149, 23), argument(torch.randn, 1, 2, 149, 23)
    yield attend(
        argument(torch.randn, 1, 4, 149, 23), keys, values, is_causal=True, enable_gqa=True
    )
    yield attend(argument(torch.randn, 1, 2, 1, 23), keys, values)


def loops():
    x, ids = argument(torch.randn, 19, 37), argument(torch.randint, 19, (23,))
    yield functional.layer_norm(x, (37,), weight(37)), functional.gelu(x), x.softmax(0)
    yield x.T.contiguous().sin(), x.cumsum(1), x.sum(0), x[ids], x.flip(1)[:, ::3].half().float()
    yield x.sort(1), x.argmax(1), x > 0, (x * 9).to(torch.int8), functional.pad(x, (1, 2, 3, 0))
    yield argument(whole, 19, 37).index_add_(0, ids, argument(whole, 23, 37))


FUNCTIONS = [packed_matmuls, unpacked_matmuls, byte_matmuls, convolutions, attention, loops]


def record(function, sizes):
    torch.manual_seed(0)
    return Program(function, sizes=sizes)

import math

import torch
from harness import op

from . import ALL_SIZES, case, given, integers, normal

EVERY = [True, True, True]
# Sums of products, which PyTorch adds up in another order.
SUMS = {"rtol": 1e-5, "atol": 3e-5}


def convolve_both_ways(x, weight, stride, padding, dilation, output_padding, groups):
    options = (stride, padding, dilation, any(output_padding), output_padding, groups)
    y = op("convolution", x, weight, None, *options)
    return y, op("convolution_backward", normal(*y.shape), x, weight, None, *options, EVERY)


@case(sizes=ALL_SIZES[:2], **SUMS)
def convolutions():
    x, weight = normal(2, 4, 7, 9), normal(6, 4, 3, 2)
    yield convolve_both_ways(x, weight, [1, 1], [1, 0], [1, 2], [0, 0], 1)
    yield convolve_both_ways(x, weight[:, :2], [2, 3], [0, 2], [2, 1], [0, 0], 2)
    yield convolve_both_ways(x, weight[:4, :3], [2, 1], [1, 0], [1, 3], [1, 2], 2)


@case(**SUMS)
def depthwise_convolutions():
    x, weight = normal(2, 9, 6, 7), normal(9, 1, 3, 3)
    yield convolve_both_ways(x, weight, [1, 1], [1, 1], [1, 1], [0, 0], 9)
    stored_last = op("conv2d", x, normal(9, 9, 1, 1) / 3).relu()
    yield convolve_both_ways(stored_last, weight, [2, 2], [0, 1], [1, 1], [0, 0], 9)
    yield op("conv2d", x, normal(18, 1, 2, 2), None, [1], [0], [1], 9)
    yield (
        op("pad", stored_last, [0, 1, 2, 0, 1, 0]),
        [op("cat", [x, stored_last], d) for d in range(4)],
    )
    yield stored_last + x, op("max_pool2d_with_indices", stored_last, [2])
    yield (
        op("avg_pool2d", stored_last, [3], [2], [1]),
        op("adaptive_avg_pool2d", stored_last, [4, 4]),
    )


@case(sizes=("static", "unknown"), **SUMS)
def convolution_spellings():
    for dims in [1, 2, 3]:
        x, weight, bias = normal(2, 2, *[4] * dims), normal(2, 2, *[2] * dims), normal(2)
        yield op(f"conv{dims}d", x[0], weight, bias, [2])
        yield op(f"conv{dims}d.padding", x, weight, None, [1], "same")
        yield op(f"conv_transpose{dims}d{'.input' * (dims > 1)}", x, weight, bias, [dims])


@case(**SUMS)
def convolution_corners():
    x, weight = normal(1, 3, 5, 5), normal(2, 3, 2, 2)
    options = (None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, True)
    yield op("_convolution", x, weight, *options, True)
    yield op("_convolution.deprecated", x, weight, *options), op("conv2d", x[:0], weight)
    yield op("stride", op("conv2d", x.contiguous(memory_format=torch.channels_last), weight))
    yield op("conv1d", integers(-9, 9, 1, 2, 6), integers(-9, 9, 3, 2, 3), None, [1], [4])
    columns = op("im2col", x, [2, 3], [2, 1], [1, 0], [1, 2])
    yield columns, op("col2im", columns, [5, 5], [2, 3], [2, 1], [1, 0], [1, 2])


@case((torch.bfloat16,))
def half_convolution(dtype):
    x, weight = normal(1, 8, 5, 5, dtype=dtype), normal(3, 8, 3, 3, dtype=dtype)
    yield op("conv2d", x, weight, normal(3, dtype=dtype), [1], [1])
    yield op("max_pool2d", x, [2]), op("avg_pool2d", x, [2])


@case(sizes=ALL_SIZES[:2])
def pooling():
    x = normal(2, 3, 7, 10)
    options = ([3, 2], [2, 3], [1, 1], [1, 2], True)
    y, places = op("max_pool2d_with_indices", x, *options)
    yield y, places, op("max_pool2d_with_indices_backward", y, x, *options, places)
    for options in [([3, 2], [2, 3], [1, 1], True, True, None), ([3], [], [1], False, False, None)]:
        y = op("avg_pool2d", x, *options)
        yield y, op("avg_pool2d_backward", y, x, *options)
    y = op("_adaptive_avg_pool2d", x, [5, 13])
    yield y, op("_adaptive_avg_pool2d_backward", y, x), op("adaptive_avg_pool2d", x, [1, 1])
    y, places = op("adaptive_max_pool2d", x, [3, 4])
    yield y, places, op("adaptive_max_pool2d_backward", y, x, places)


@case()
def pooling_in_other_ranks():
    nan, inf = math.nan, math.inf
    row = given([[-inf, -inf, 1, 1, nan, 2, nan, 0, -3]])
    yield op("max_pool1d_with_indices", row, [3], [2], [1]), op("max_pool1d", row, [2])
    yield op("adaptive_max_pool1d", row, [4]), op("adaptive_avg_pool1d", row, [6])
    yield op("avg_pool1d", row, [2], [], [1], True, False)
    whole = integers(-99, -1, 1, 4, 4)
    yield (
        op("max_pool2d", whole, [2], [], [1]),
        op("avg_pool2d", whole, [3], [1], [0], False, True, 4),
    )
    x = normal(2, 4, 5, 4)
    yield op("max_unpool2d", *op("max_pool2d_with_indices", x, [2]), [5, 4])
    y, places = op("max_pool3d_with_indices", x, [2])
    yield op("max_pool3d", x, [2]), op("max_unpool3d", y, places, [4, 5, 4], [2] * 3, [0] * 3)
    yield op("max_pool3d_with_indices_backward", y, x, [2], [], [0], [1], False, places)
    yield op("avg_pool3d", x, [2]), op("avg_pool3d_backward", y, x, [2], [], [0], False, True, None)
    yield op("adaptive_avg_pool3d", x, [2, 2, 2]), op("_adaptive_avg_pool3d", x, [2, 2, 2])
    y, places = op("adaptive_max_pool3d", x, [2, 2, 2])
    yield (
        op("_adaptive_avg_pool3d_backward", y, x),
        op("adaptive_max_pool3d_backward", y, x, places),
    )


@case()
def padding():
    for pads in [[2, 1], [1, -1, 0, 2], [1, 1, 2, 0, 0, 1]]:
        dims = len(pads) // 2
        x = normal(2, *[3, 4, 5][-dims:])
        for mode in ["reflection", "replication"]:
            y = op(f"{mode}_pad{dims}d", x, pads)
            yield y, op(f"{mode}_pad{dims}d_backward", y, x, pads)
        yield op("pad", x, pads, "circular")


def resize_in_all_spellings(name, x, sizes, *corners):
    y = op(name, x, sizes, *corners)
    yield y, op(f"{name}_backward", y, sizes, list(x.shape), *corners)
    yield op(f"{name}.vec", x, None, *corners, [1.75, 0.5, 1.25][: len(sizes)])


@case()
def nearest_interpolation():
    for sizes in [[12], [3, 9], [4, 2, 5]]:
        x = normal(1, 2, *[5, 4, 3][: len(sizes)])
        for name in ["upsample_nearest", "_upsample_nearest_exact"]:
            yield from resize_in_all_spellings(f"{name}{len(sizes)}d", x, sizes)


@case()
def nearest_interpolation_by_a_factor_that_keeps_or_doubles_a_size():
    for channels in (3, 4):
        for sizes in ([9, 130], [9, 9, 4]):
            x, factors = normal(1, *sizes, channels).movedim(-1, 1), [1.1, 2.1, 1.0][: len(sizes)]
            for image in (x, x.contiguous()):
                yield op(f"upsample_nearest{len(sizes)}d.vec", image, None, factors)


@case(rtol=1e-5, atol=2e-5)
def smooth_interpolation():
    yield from resize_in_all_spellings("upsample_linear1d", normal(1, 2, 5), [12], True)
    yield from resize_in_all_spellings(
        "upsample_trilinear3d", normal(1, 2, 3, 4, 3), [2, 1, 5], True
    )
    x = normal(1, 2, 5, 11)
    for name in ["upsample_bilinear2d", "upsample_bicubic2d"]:
        yield from resize_in_all_spellings(name, x, [8, 3], False)
        yield from resize_in_all_spellings(f"_{name}_aa", x, [8, 3], False)


@case(sizes=ALL_SIZES[1:])
def resizing_at_any_size():
    x = normal(2, 3, 5, 7)
    yield op("upsample_bilinear2d.vec", x, None, False, [2.0, 1.5])
    yield op("upsample_nearest2d.vec", x, None, [0.6, 1.7])
    yield op("upsample_nearest2d.vec", x, [4, 9], None), op("pad", x, [1, 2, 3, 0], "reflect")


@case(sizes=ALL_SIZES[:2])
def normalization_gradients():
    x, grad, weight = normal(3, 4, 5), normal(3, 4, 5), normal(4)
    running = normal(4), given([0.5, 1, 2, 3])
    results = op("_native_batch_norm_legit_functional", x, weight, None, *running, True, 0.1, 1e-5)
    yield results, op("_native_batch_norm_legit.no_stats", x, None, weight, True, 0.1, 1e-5)
    for training in [True, False]:
        saved = (*running, *results[1:3])
        yield op("native_batch_norm_backward", grad, x, weight, *saved, training, 1e-5, EVERY)
    _, *saved = op("native_group_norm", x, weight, None, 3, 4, 5, 2, 1e-5)
    yield op("native_group_norm_backward", grad, x, *saved, weight, 3, 4, 5, 2, EVERY)
    yield op("instance_norm", x, weight, None, *running, True, 0.25, 1e-5, False)
    yield op("_weight_norm", x, normal(), -1), op("_weight_norm_interface", x, normal(3, 1, 1))

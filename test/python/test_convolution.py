"""The tuned ways to a convolution. Operands are small whole numbers, so every way is exact."""

import platform
import re

import pytest
import torch
import torch.nn.functional as F
from harness import Program, check, load_together
from kernel_listing import count_largest_temporary, get_forms, list_schedules, lower

EXACT = {"rtol": 0, "atol": 0}
CPUS = ["host", "x86-64-v3" if platform.machine() == "x86_64" else "generic"]


def whole(*sizes):
    return torch.randint(-3, 4, sizes).float()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def to_last(tensor):
    """The order in which the layers of a model find their images."""
    return tensor.movedim(1, -1).contiguous()


def record_layer(image, weight, sizes="static", live=False, transposed=False, **options):
    """A convolution with a ReLU, and both its gradients, on images whose channels are last."""
    dims = weight.ndim - 2
    geometry = [
        options.get("stride", [1] * dims),
        options.get("padding", [0] * dims),
        options.get("dilation", [1] * dims),
        transposed,
        options.get("output_padding", [0] * dims),
        options.get("groups", 1),
    ]
    output = torch.convolution(image, weight, None, *geometry)
    bias, gradient = (whole(*each).to(image.dtype) for each in ([output.shape[1]], output.shape))

    def layer(x, dy, given=weight):
        x, dy = x.movedim(-1, 1), dy.movedim(-1, 1)
        yield torch.convolution(x, given, bias, *geometry).relu().movedim(1, -1)
        wanted = [True, True, False]
        dx, dw, _ = torch.ops.aten.convolution_backward(dy, x, given, None, *geometry, wanted)
        yield from (dx.movedim(1, -1), dw)

    return Program(layer, to_last(image), to_last(gradient), *[weight] * live, sizes=sizes)


@pytest.mark.parametrize(
    ("image", "weight", "options", "cpu"),
    [
        ((4, 48, 19, 29), (48, 1, 3, 3), {"padding": [1, 1], "live": True}, 0),
        ((2, 21, 9, 15), (21, 1, 3, 3), {"padding": [1, 1], "stride": [2, 2]}, 0),
        ((1, 70, 8, 14), (70, 1, 7, 7), {"padding": [3, 3]}, 1),
        ((2, 20, 11, 13), (20, 1, 2, 5), {"padding": [2, 4], "dilation": [3, 2]}, 1),
        ((2, 35, 12, 15), (35, 1, 3, 3), {"padding": [1, 1], "sizes": "unknown"}, 0),
        ((1, 18, 300), (18, 1, 31), {"padding": [15]}, 0),
        ((2, 16, 5, 6, 7), (16, 1, 3, 3, 3), {"padding": [1, 1, 1]}, 0),
        ((2, 20, 9, 10), (20, 4, 3, 3), {"padding": [1, 1], "live": True}, 0),
        ((2, 9, 9, 10), (18, 1, 3, 3), {"padding": [1, 0]}, 1),
    ],
)
def test_narrow_groups(image, weight, options, cpu):
    groups = image[1] // weight[1]
    program = record_layer(whole(*image), whole(*weight), groups=groups, **options)
    assert list_schedules(program, CPUS[cpu]).count("lanes=groups") >= 3
    assert "core.scatter" not in lower(program, "optimized")
    program.compare(f"--cpu={CPUS[cpu]}", **EXACT)


@pytest.mark.parametrize(
    ("image", "weight", "options", "lanes"),
    [
        ((2, 3, 37, 41), (32, 3, 7, 7), {"padding": [3, 3], "stride": [2, 2]}, "filters"),
        ((2, 24, 9, 11), (24, 8, 3, 3), {"padding": [1, 1], "groups": 3}, "filters"),
        ((1, 32, 7, 12), (2, 32, 3, 3), {"padding": [1, 1], "live": True}, "channels"),
        ((2, 16, 45), (1, 16, 7), {"padding": [3], "sizes": "unknown"}, "channels"),
    ],
)
def test_few_channels_or_filters(image, weight, options, lanes):
    program = record_layer(whole(*image), whole(*weight), **options)
    assert f"lanes={lanes}" in list_schedules(program, "x86-64-v3")
    program.compare(f"--cpu={CPUS[1]}", **EXACT)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_depthwise_in_other_dtypes(dtype):
    image, weight = whole(1, 19, 5, 9).to(dtype), whole(19, 1, 3, 3).to(dtype)
    program = record_layer(image, weight, groups=19, padding=[1, 1])
    assert list_schedules(program).count("lanes=groups") == 3
    program.compare(**EXACT)


def test_depthwise_needs_no_padded_copy():
    weight = whole(32, 1, 3, 3)

    def layer(x):
        return F.conv2d(x.movedim(-1, 1), weight, padding=1, groups=32).relu().movedim(1, -1)

    assert get_forms(check(layer, whole(1, 12, 12, 32), **EXACT)) == ["convolution"]


@pytest.mark.parametrize(
    ("image", "weight", "options", "cpu"),
    [
        ((1, 128, 8, 10), (130, 128, 3, 3), {"padding": [1, 1]}, 0),
        ((2, 35, 21, 17), (40, 35, 3, 3), {"padding": [1, 0], "live": True}, 0),
        ((2, 35, 9, 7), (40, 35, 3, 3), {"padding": [2, 1], "sizes": "unknown"}, 1),
        ((1, 64, 15, 23), (64, 32, 3, 3), {"padding": [2, 3], "dilation": [2, 3], "groups": 2}, 0),
        ((1, 32, 4, 6, 8), (33, 32, 2, 3, 3), {"padding": [1, 1, 1]}, 1),
        ((2, 70, 51), (64, 70, 3), {"padding": [1]}, 0),
    ],
)
def test_winograd(image, weight, options, cpu):
    program = record_layer(whole(*image), whole(*weight), **options)
    assert list_schedules(program, CPUS[cpu]).count("winograd") >= 2
    program.compare(f"--cpu={CPUS[cpu]}", **EXACT)


def test_winograd_keeps_a_nan_within_its_windows():
    weight, image = whole(128, 128, 3, 3), whole(1, 128, 9, 9)
    image[0, 5, 4, 3] = image[0, 0, 8, 8] = torch.nan
    Program(lambda x: F.conv2d(x, weight, padding=1), image).compare(**EXACT)


@pytest.mark.parametrize("sizes", [(2, 128, 9, 7), (1, 128, 48, 64)])
def test_winograd_gives_way_to_extreme_images(sizes):
    weight = whole(128, 128, 3, 3).clamp(-1, 1)
    program = Program(lambda x: F.conv2d(x, weight, padding=1), whole(*sizes))
    assert "winograd" in list_schedules(program)
    (convolve,) = load_together([program])
    for extreme in (torch.inf, torch.finfo().min, 2.0**100, 1):
        image = whole(*sizes)
        image[-1, 5, 4, 3] = image[0, 0, -1, -1] = extreme
        expected = F.conv2d(image.double(), weight.double(), padding=1).float()
        torch.testing.assert_close(convolve(image), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("image", "weight"),
    [((1, 128, 10, 10), (128, 128, 3, 3)), ((1, 70, 3, 9, 8), (70, 35, 2, 3, 3))],
)
def test_winograd_gives_way_to_extreme_weights(image, weight):
    groups, weight = image[1] // weight[1], whole(*weight)
    weight[-3, 4, ..., 0, 2] = torch.inf
    convolve = getattr(F, f"conv{len(image) - 2}d")
    program = Program(lambda x: convolve(x, weight, groups=groups), whole(*image))
    assert "winograd" in list_schedules(program)
    program.compare(**EXACT)


def test_many_windows_repay_packing_a_live_weight():
    program = Program(lambda x, w: F.conv1d(x, w, padding=2), whole(2, 20, 300), whole(40, 20, 5))
    assert "right=packed" in list_schedules(program)
    program.compare(**EXACT)


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 6}, {"groups": 16}])
def test_other_windows_are_not_taken_for_winograds(options):
    weight = whole(256, 256 // options.get("groups", 1), 3, 3)
    program = Program(lambda x: F.conv2d(x, weight, **options), whole(1, 256, 14, 14))
    assert "winograd" not in list_schedules(program)
    program.compare(**EXACT)


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((2, 20, 5, 6), (20, 18, 4, 4), {"stride": [2, 2], "padding": [1, 1], "live": True}),
        ((1, 16, 4, 7), (16, 9, 2, 3), {"stride": [2, 3], "groups": 2}),
        ((2, 6, 4, 5), (6, 17, 1, 3), {"stride": [3, 2], "output_padding": [2, 1]}),
        ((2, 16, 11), (16, 20, 16), {"stride": [8], "padding": [4], "sizes": "unknown"}),
    ],
)
def test_a_transposed_convolution_is_split_into_phases(image, weight, options):
    program = record_layer(whole(*image), whole(*weight), transposed=True, **options)
    assert "core.scatter" not in lower(program, "optimized")
    program.compare(**EXACT)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_windows_are_read_in_place(sizes, cpu):
    stem, point, deep = whole(20, 3, 7, 7), whole(70, 3, 1, 1), whole(300, 330, 3, 3)

    def convolve(x, y, given):
        yield F.conv2d(x, stem, stride=2, padding=3)
        yield F.conv2d(x, point, stride=2)
        yield F.conv2d(x, given, padding=(0, 2))
        yield F.conv2d(y, deep, stride=(1, 2))

    inputs = whole(2, 3, 23, 31), whole(1, 330, 20, 25), whole(5, 3, 2, 5)
    program = Program(convolve, *inputs, sizes=sizes)
    program.compare(f"--cpu={cpu}", **EXACT)
    if sizes == "static":
        # A copy of each window would be four times as large.
        assert count_largest_temporary(program) <= inputs[1].numel()


def test_taps_that_meet_only_padding_are_dropped():
    weight = whole(20, 24, 3, 3)
    program = Program(lambda x: F.conv2d(x, weight, padding=6, dilation=6), whole(1, 24, 6, 9))
    assert re.search(r"core.matmul .*<\[1, 54, 72\]", lower(program, "optimized"))
    program.compare(**EXACT)


def test_a_signal_keeps_its_channels_last():
    first, second = whole(48, 16, 5), whole(24, 24, 5)

    def block(x):
        halves = F.conv1d(x.mT, first, padding=4)[..., :-4].chunk(2, 1)
        gated = halves[0] * halves[1].relu()
        return (gated + F.conv1d(F.pad(gated, (4, 0)), second)).mT

    program = check(block, whole(2, 50, 16), **EXACT)
    assert not re.search(r"core.launch .*-> .*<\[2, 24, 5\d\]", lower(program))


@pytest.mark.parametrize("sizes", ["static", "unknown"])
def test_gradients_of_pooling(sizes):
    def gradients(x, dy, columns):
        x, dy = x.movedim(-1, 1), dy.movedim(-1, 1)
        window = [3, 3], [2, 2], [1, 1], [1, 1], False
        _, indices = torch.ops.aten.max_pool2d_with_indices(x, *window)
        dx = torch.ops.aten.max_pool2d_with_indices_backward(dy, x, *window, indices)
        return dx.movedim(1, -1), F.fold(columns, (7, 8), (2, 3), dilation=(2, 1), padding=(3, 1))

    inputs = whole(2, 9, 11, 20), whole(2, 5, 6, 20), whole(2, 18, 88)
    program = check(gradients, *inputs, sizes=sizes, **EXACT)
    if sizes == "static":
        (scatter,) = re.findall(r"core.scatter .*", lower(program, "optimized"))
        assert scatter.endswith("<[2, 99, 20], f32>")


@pytest.mark.parametrize("padding", [(1, 1, 1, 1), (0, 3, 2, 0)])
def test_padding_writes_only_borders(padding):
    def pad(x):
        return F.max_pool2d(F.pad(x * 2, padding, value=7), 2)

    assert "core.undefined" in lower(check(pad, whole(2, 16, 30, 41), **EXACT), "optimized")


@pytest.mark.parametrize(("dims", "groups"), [(1, 1), (2, 1), (2, 3)])
def test_batch_norm_joins_the_convolution(dims, groups):
    weight, (bias, mean, scale, shift) = whole(12, 6 // groups, *[3] * dims), whole(4, 12)
    bias, mean, scale, shift = (each.clone() for each in (bias, mean, scale, shift))
    variance = torch.full([12], 4.0)

    def layer(x):
        convolved = getattr(F, f"conv{dims}d")(x, weight, bias, groups=groups)
        return F.batch_norm(convolved, mean, variance, scale, shift, eps=1e-30)

    program = check(layer, whole(2, 6, *[9] * dims), **EXACT)
    assert get_forms(program)[-1] in ("matmul", "convolution")


def test_a_scale_after_a_product_keeps_its_range():
    weight, bias = whole(8, 5) * 2.0**60, whole(5)
    scale = torch.tensor([torch.inf, 0, 2.0**100, 2.0**-140, -torch.inf])
    x = whole(3, 8) * torch.tensor([[2.0**-60], [2.0**-100], [2.0**-50]])
    check(lambda x: (x @ weight + bias) * scale, x, rtol=1e-6, atol=0)

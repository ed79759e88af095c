"""The templates for convolutions, on the simulator."""

import random

import pytest
import simulator
import torch
import torch.nn.functional as F
from gpu_harness import count_spilled_bytes, list_steps, needs_ptxas
from gpu_products import add_up, check, some, whole
from harness import Program
from test_integer_products import dequantize, make_codes, make_weight

pytestmark = simulator.needs_simulator
slow = pytest.mark.slow

# The image, the weight, the options, and a step of the forward convolution.
LAYERS = {
    "3x3": ((2, 16, 9, 7), (24, 16, 3, 3), {"padding": 1}, "tiles.*left=f\\d+,copied16"),
    "first": ((2, 3, 15, 14), (16, 3, 7, 7), {"padding": 3, "stride": 2}, "tiles"),
    "depthwise": ((3, 16, 9, 8), (16, 1, 3, 3), {"padding": 1, "groups": 16}, "vector=[48]"),
    "strided": ((2, 8, 9, 10), (16, 8, 3, 3), {"padding": 1, "stride": 2}, "tiles"),
    "dilated": ((1, 5, 11, 12), (7, 5, 3, 2), {"padding": 2, "stride": 2, "dilation": 3}, "tiles"),
    "groups": ((2, 12, 6, 7), (18, 4, 3, 3), {"padding": (1, 0), "groups": 3}, "tiles"),
    "multiplier": ((2, 5, 9, 8), (10, 1, 3, 3), {"stride": 2, "groups": 5}, "depthwise"),
    "long taps": ((2, 8, 40), (8, 1, 11), {"padding": 5, "groups": 8}, "depthwise"),
    "few filters": ((1, 8, 9, 9), (3, 8, 3, 3), {"padding": 1}, "stream|tiles"),
    "one window": ((1, 8, 3, 3), (40, 8, 3, 3), {}, "stream"),
    "pointwise": ((2, 24, 5, 7), (40, 24, 1, 1), {}, "tiles"),
    "shortcut": ((2, 8, 9, 9), (16, 8, 1, 1), {"stride": 2}, "tiles"),
    "patches": ((2, 3, 16, 16), (24, 3, 4, 4), {"stride": 4}, "tiles"),
    "signal": ((2, 8, 50), (12, 8, 5), {"padding": 4, "dilation": 2}, "tiles"),
    "volume": ((1, 4, 5, 6, 5), (8, 4, 3, 3, 3), {"padding": 1}, "tiles"),
}


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def to_last(image):
    return image.movedim(1, -1).contiguous()


def record_with_gradients(image, weight, options, dtype, sizes="static", device="cpu"):
    """The image has its channels last, as it has between the layers of a model."""
    rank = len(image) - 2
    convolve = getattr(F, f"conv{rank}d")
    x, w = (whole(*shape, dtype=dtype).to(device) for shape in (image, weight))
    gradient = whole(*convolve(x, w, **options).shape, dtype=dtype).to(device)

    def spread(name, default):
        value = options.get(name, default)
        return [value] * rank if isinstance(value, int) else list(value)

    def layer(x, w, gradient):
        x, gradient = x.movedim(-1, 1), gradient.movedim(-1, 1)
        form = spread("stride", 1), spread("padding", 0), spread("dilation", 1)
        of_image, of_weight, _ = torch.ops.aten.convolution_backward(
            gradient, x, w, None, *form, False, [0] * rank, options.get("groups", 1),
            [True, True, False],
        )  # fmt: skip
        return convolve(x, w, **options).relu(), to_last(of_image), of_weight

    return Program(layer, to_last(x), w, to_last(gradient), sizes=sizes)


@pytest.mark.parametrize("dtype", some([torch.float16], [torch.float32]), ids=str)
@pytest.mark.parametrize("name", some(["3x3", "depthwise", "dilated"], LAYERS))
def test_layers_and_their_gradients(name, dtype):
    *layer, step = LAYERS[name]
    check(record_with_gradients(*layer, dtype), step)


@pytest.mark.parametrize("sizes", ["static", "unknown"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_model_reads_no_padded_copy(groups, sizes):
    first, second, bias = whole(8, 3, 3, 3), whole(8, 8 // groups, 3, 3), whole(8)

    def model(x):
        x = F.conv2d(x, first, bias, padding=1).relu()
        return F.conv2d(x, second, padding=1, groups=groups) + x

    counters = check(Program(model, whole(2, 3, 9, 11), sizes=sizes))
    assert add_up(counters, "convolution").launches == 2


@pytest.mark.parametrize("sizes", ["static", pytest.param("unknown", marks=slow)])
def test_a_transposed_convolution_multiplies_no_gaps(sizes):
    weight = whole(16, 8, 4, 4)
    program = Program(
        lambda x: F.conv_transpose2d(x, weight, stride=2, padding=1),
        whole(2, 16, 5, 6),
        sizes=sizes,
    )
    check(program)
    assert list_steps(program).count("tiles") > 1


def test_the_gradient_of_a_weight_shares_out_its_pixels():
    for weight, groups in (((8, 8, 3, 3), 1), ((8, 1, 3, 3), 8)):
        options = {"padding": 1, "groups": groups}
        check(record_with_gradients((2, 8, 19, 21), weight, options, torch.float32), "sum of parts")


@pytest.mark.parametrize("groups", [1, 8])
def test_a_nan_stays_within_its_windows(groups):
    x, weight = whole(2, 8, 6, 7), whole(8, 8 // groups, 3, 3)
    x[0, 1, 2, -1], x[0, 2, -1, 0], x[1, 3, 0, 0] = torch.nan, torch.inf, torch.nan
    check(Program(lambda x: F.conv2d(x, weight, padding=1, groups=groups), x))


@pytest.mark.parametrize("seed", some(range(2), range(120)))
def test_random_layers(seed):
    chance = random.Random(seed)
    rank, groups = chance.choice([1, 2, 2, 3]), chance.choice([1, 1, 2, 8])
    channels, filters = chance.choices([1, 1, 2, 3, 4, 8, 20], k=2)
    taps, stride, dilation = (chance.choices([1, 1, 2, 3], k=rank) for _ in range(3))
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = chance.choices([0, 1, 3], k=rank)
    pixels = [
        (n - 1) * gap + chance.randint(1, 12 // rank) for n, gap in zip(taps, dilation, strict=True)
    ]
    image = (chance.randint(1, 3), groups * channels, *pixels)
    dtype = chance.choice([torch.float32, torch.float64])
    check(record_with_gradients(image, (groups * filters, channels, *taps), options, dtype))


def test_bytes():
    weight = make_weight(24, 16, 3, 3)
    program = Program(
        lambda x: F.conv2d(dequantize(x, 0.5, 3), weight(), padding=1),
        make_codes(2, 16, 7, 6, dtype=torch.uint8),
    )
    check(program, "mma-tiles.*left=u8")


def test_an_empty_batch():
    check(record_with_gradients((0, 8, 5, 5), (8, 8, 3, 3), {"padding": 1}, torch.float32))


@needs_ptxas
@pytest.mark.parametrize("gpu", ["sm_80", pytest.param("sm_90", marks=slow)])
@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.float32, marks=slow)], ids=str)
@pytest.mark.parametrize(
    "layer",
    [
        ((8, 128, 56, 56), (128, 128, 3, 3), {"padding": 1}),
        pytest.param(((8, 3, 224, 224), (64, 3, 7, 7), {"padding": 3, "stride": 2}), marks=slow),
        pytest.param(((8, 96, 56, 56), (96, 1, 7, 7), {"padding": 3, "groups": 96}), marks=slow),
        pytest.param(((8, 130, 56, 56), (130, 130, 3, 3), {"padding": 1}), marks=slow),
    ],
)
def test_nothing_spills(layer, dtype, gpu):
    assert count_spilled_bytes(record_with_gradients(*layer, dtype, device="meta"), gpu) == 0

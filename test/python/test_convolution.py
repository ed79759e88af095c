"""The tuned ways to a convolution. Operands are small whole numbers, so every way is exact."""

import platform

import pytest
import torch
import torch.nn.functional as F
from harness import Program, check, load_together
from kernel_listing import count_largest_temporary, get_forms, lower

EXACT = {"rtol": 0, "atol": 0}
CPUS = ["host", "x86-64-v3" if platform.machine() == "x86_64" else "generic"]


def whole(*sizes):
    return torch.randint(-3, 4, sizes).float()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def get_product_sizes(program):
    """The result type of each matmul of a call."""
    lines = lower(program, "optimized").splitlines()
    return [line.rpartition("<[")[2].partition("]")[0] for line in lines if "core.matmul" in line]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("image", "padding", "products"),
    [
        ((1, 128, 8, 10), 1, "1, 16, 20, 130"),
        ((2, 128, 9, 7), 1, "2, 16, 20, 130"),
        ((1, 144, 11, 12), 0, "1, 16, 25, 130"),
        ((1, 128, 48, 64), 1, ", 16, "),
    ],
)
def test_winograd(image, padding, products, cpu):
    weight, bias = whole(130, image[1], 3, 3), whole(130)
    program = Program(lambda x: F.conv2d(x, weight, bias, padding=padding).relu(), whole(*image))
    assert products in get_product_sizes(program)[0]
    program.compare(f"--cpu={cpu}", **EXACT)


def test_winograd_keeps_a_nan_within_its_windows():
    weight, image = whole(128, 128, 3, 3), whole(1, 128, 9, 9)
    image[0, 5, 4, 3] = image[0, 0, 8, 8] = torch.nan
    Program(lambda x: F.conv2d(x, weight, padding=1), image).compare(**EXACT)


@pytest.mark.parametrize("sizes", [(2, 128, 9, 7), (1, 128, 48, 64)])
def test_winograd_gives_way_to_extreme_images(sizes):
    weight = whole(128, 128, 3, 3).clamp(-1, 1)
    program = Program(lambda x: F.conv2d(x, weight, padding=1), whole(*sizes))
    assert ", 16, " in get_product_sizes(program)[0]
    (convolve,) = load_together([program])
    for extreme in (torch.inf, torch.finfo().min, 2.0**100, 1):
        image = whole(*sizes)
        image[-1, 5, 4, 3] = image[0, 0, -1, -1] = extreme
        expected = F.conv2d(image.double(), weight.double(), padding=1).float()
        torch.testing.assert_close(convolve(image), expected, equal_nan=True)


def test_winograd_gives_way_to_extreme_weights():
    weight = whole(128, 128, 3, 3)
    weight[3, 4, 0, 2] = torch.inf
    Program(lambda x: F.conv2d(x, weight), whole(1, 128, 10, 10)).compare(**EXACT)


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}])
def test_other_windows_are_not_taken_for_winograds(options):
    weight = whole(256, 256 // options.get("groups", 1), 3, 3)
    program = Program(lambda x: F.conv2d(x, weight, **options), whole(1, 256, 14, 14))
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
    assert get_forms(program)[-1] == "matmul"


def test_a_scale_after_a_product_keeps_its_range():
    weight, bias = whole(8, 5) * 2.0**60, whole(5)
    scale = torch.tensor([torch.inf, 0, 2.0**100, 2.0**-140, -torch.inf])
    x = whole(3, 8) * torch.tensor([[2.0**-60], [2.0**-100], [2.0**-50]])
    check(lambda x: (x @ weight + bias) * scale, x, rtol=1e-6, atol=0)

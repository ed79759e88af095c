"""Norms on channels-last images, their gradients, and the long reductions that they are made of."""

import copy
import re

import opaque_ops
import pytest
import torch
import torch.nn.functional as F
from harness import check
from kernel_listing import get_forms, lower
from torch import nn
from torch.testing import assert_close

import rushlight
from rushlight._torch import building

aten = torch.ops.aten
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def channels_first(x):
    return x.movedim(-1, 1)


def count_passes(program, shape):
    """How often the launches of a call read a tensor as large as the image, and write one."""

    def count(types):
        shapes = re.findall(r"tensor<\[([\d, ]+)\]", types)
        return sum(
            torch.Size(map(int, each.split(","))).numel() == shape.numel() for each in shapes
        )

    launches = re.findall(r"core\.launch .* : (.*) -> (.*)", lower(program))
    return tuple(sum(count(launch[side]) for launch in launches) for side in (0, 1))


NORMS = {
    "batch": lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    "group": lambda x, weight, bias: F.group_norm(x, 4, weight, bias),
    "instance": lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias),
}


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_a_norm_reads_its_image_twice(kind, sizes):
    def normalize(x, weight, bias):
        return NORMS[kind](channels_first(x), weight, bias).relu().movedim(1, -1)

    x = torch.randn(3, 46, 51, 20) + torch.randn(20)
    program = check(normalize, x, torch.randn(20), torch.randn(20), sizes=sizes, **CLOSE)
    if sizes == "static" and kind != "instance":
        assert count_passes(program, x.shape) == (2, 1)


@pytest.mark.parametrize("kind", ["batch", "group"])
def test_the_sums_of_a_norms_gradient_share_a_pass(kind):
    def differentiate(grad, x, weight, mean, rstd):
        grad, x, wanted = channels_first(grad), channels_first(x), [True] * 3
        if kind == "batch":
            operands = weight, None, None, mean, rstd, True, 1e-5
            first, *rest = aten.native_batch_norm_backward(grad, x, *operands, wanted)
        else:
            operands = mean, rstd, weight, 3, 20, 46 * 51, 4
            first, *rest = aten.native_group_norm_backward(grad, x, *operands, wanted)
        return first.movedim(1, -1), *rest

    grad, x = torch.randn(2, 3, 46, 51, 20)
    mean, rstd = torch.rand(2, *([20] if kind == "batch" else [3, 4]))
    program = check(differentiate, grad, x, torch.randn(20), mean, rstd, rtol=1e-4, atol=1e-3)
    assert count_passes(program, x.shape) == (4, 1)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_a_variance_in_parts_is_as_accurate_as_in_two_passes(sizes):
    def variance(x):
        deviations = x - x.mean(0, keepdim=True)
        return (deviations * deviations).mean(0), x.flatten().var()

    # No part divides the rows, and the squares of the samples would swamp their spread.
    x = torch.randn(20011, 7) + torch.linspace(0, 3, 20011)[:, None] + 2e3
    program = check(variance, x, sizes=sizes, rtol=2e-5, atol=0)
    assert len(get_forms(program)) > 2


@pytest.mark.parametrize("shape", [(3, 0, 8), (0, 3, 8)], ids=str)
def test_parts_of_nothing(shape):
    def spread(x):
        deviations = x - x.mean((0, 1), keepdim=True)
        return (deviations * deviations).sum((0, 1)), x.sum()

    check(spread, torch.empty(shape), sizes="unknown")


def test_extreme_values_stay_in_their_channels():
    x = torch.randn(2, 96, 96, 8)
    x[1, 5, 7, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])

    def variance(x):
        deviations = channels_first(x) - channels_first(x).mean((0, 2, 3), keepdim=True)
        return (deviations * deviations).mean((0, 2, 3))

    check(variance, x, **CLOSE)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_what_the_parts_leave_over_is_reduced_too(sizes):
    def reduce(x, image):
        turned = image.permute(3, 1, 2, 0)
        return (x * x).sum(0), x.amax(), (x > -9).all(0), turned.sum((1, 2)), turned.amin(1)

    x, image = torch.randint(-8, 9, [30011, 5]), torch.randint(-8, 9, [2, 1500, 3, 17])
    x[-1, 2], x[-2, 3] = 10, -9
    check(reduce, x.float(), image.float(), sizes=sizes, rtol=0, atol=0)


def test_sums_in_parts_have_the_same_bits_on_any_threads():
    x = torch.randn(4, 64, 64, 12)
    norm = nn.BatchNorm2d(12, track_running_stats=False)
    one, three = (
        rushlight.compile(nn.Sequential(norm), (channels_first(x),), threads=threads)
        for threads in (1, 3)
    )
    assert torch.equal(one(channels_first(x)), three(channels_first(x)))


class Flip(nn.Module):
    """Its gradient views the saved image in a way that only eager PyTorch's strides allow."""

    def forward(self, x):
        return opaque_ops.matrix_exp(x * x / 50).view(2, -1).view(x.shape)


def make_network(middle):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU6(inplace=True),
        middle,
        nn.Conv2d(8, 12, 3, padding=1),
        nn.GroupNorm(4, 12),
        nn.SiLU(),
    )


def train_like_eager(model, x, monkeypatch, dynamic=False):
    """Returns the text of each graph that was compiled."""
    texts, compile_text = [], building.compile_text

    def record(text, *args, **kwargs):
        texts.append(text)
        return compile_text(text, *args, **kwargs)

    monkeypatch.setattr(building, "compile_text", record)
    torch.compiler.reset()
    twin = copy.deepcopy(model)
    results = model(x), torch.compile(twin, backend="rushlight", fullgraph=True, dynamic=dynamic)(x)
    assert_close(*results, **CLOSE, check_stride=True)
    grad = torch.randn_like(results[0])
    for result in results:
        result.backward(grad)
    for ours, theirs in zip(twin.parameters(), model.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-3, check_stride=True)
    assert_close(twin.state_dict(), model.state_dict(), **CLOSE)
    return texts


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_activations_are_saved_with_their_channels_last(layout, monkeypatch):
    model = make_network(nn.Identity()).to(memory_format=layout)
    nn.init.constant_(model[1].weight, 5)
    x = torch.randn(2, 3, 9, 7).contiguous(memory_format=layout)
    _, backward = train_like_eager(model, x, monkeypatch)
    arguments = next(line for line in backward.splitlines() if "func.func" in line)
    # The norm's input and the clamped result, but not the norm's own.
    assert arguments.partition("->")[0].count("[2,7,5,8]") == 2
    assert "[2,8,7,5]" not in arguments


def test_training_on_images_of_symbolic_sizes(monkeypatch):
    train_like_eager(make_network(nn.Identity()), torch.randn(5, 3, 21, 25), monkeypatch, True)


def test_ops_that_pytorch_runs_see_saved_activations_with_its_strides(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "1")
    with pytest.warns(rushlight.FallbackWarning):
        train_like_eager(make_network(Flip()), torch.randn(2, 3, 7, 7), monkeypatch)

"""`torch.compile(backend="rushlight")`."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import rushlight


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


def compile_(model, **options):
    return torch.compile(model, backend="rushlight", fullgraph=True, **options)


def make_model():
    return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3))


@torch.no_grad()
def test_sees_every_change_to_a_weight():
    model, x = make_model(), torch.randn(4, 6)
    fast = compile_(model)
    assert_close(fast(x), model(x))
    model[0].weight.data.mul_(-2)
    model[3].weight.data = torch.randn(3, 16)
    model[3].bias.detach().numpy()[0] = 7
    assert_close(fast(x), model(x))


def test_freezing_takes_a_snapshot_of_each_module():
    models, x = [make_model(), make_model()], torch.randn(4, 6)
    expected = [model(x) for model in models]
    frozen = [compile_(model, options={"freeze": True}) for model in models]
    with torch.no_grad():
        for _ in range(2):
            assert_close([fast(x) for fast in frozen], expected)
            for model in models:
                model[0].weight.data.zero_()
    with pytest.raises(rushlight.Error, match="no backward pass"):
        frozen[0](x).sum().backward()


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(dynamic):
    model = make_model()
    twin = copy.deepcopy(model)
    fast = compile_(twin, dynamic=dynamic)
    for shape in [(2, 5, 6), (4, 7, 6)] if dynamic else [(2, 5, 6)]:
        x = torch.randn(shape, requires_grad=True)
        ours = torch.autograd.grad(fast(x).square().mean(), [x, *twin.parameters()])
        assert_close(ours, torch.autograd.grad(model(x).square().mean(), [x, *model.parameters()]))


def test_dropout_follows_the_seed_and_its_gradient_the_mask():
    fast = compile_(lambda x: F.dropout(x, 0.25) + 0)
    x = torch.ones(20_000, requires_grad=True)
    first, second = fast(x), fast(x)
    torch.manual_seed(0)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 1 / 0.75]))
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_written_inputs():
    def function(x, y):
        x[1:].add_(y[1:])
        return x * y

    for make in [
        lambda: torch.ones(3, 4),
        lambda: torch.ones(4, 3).T,
        lambda: torch.ones(3, 8)[:, ::2],
    ]:
        ours, theirs, y = make(), make(), torch.randn(3, 4)
        assert_close(compile_(function)(ours, y), function(theirs, y))
        assert_close(ours, theirs)


def test_inputs_that_are_views_of_one_tensor():
    def function(a, b):
        a.mul_(2)
        return a + b

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_close(compile_(function)(ours[:4], ours[2:]), function(theirs[:4], theirs[2:]))
    assert_close(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_keep_their_strides_and_aliases(dynamic):
    def function(x):
        y = x.T.exp()
        return x[1:, ::2], y, y[x.shape[0] // 2 :].T, *y.unbind(0)[:1], (x + 1).T

    x = torch.randn(5, 4)
    results = compile_(function, dynamic=dynamic)(x)
    assert_close(results, function(x), check_stride=True)
    storages = [each.untyped_storage().data_ptr() for each in (x, *results)]
    assert storages[0] == storages[1] != storages[2] == storages[3] == storages[4] != storages[5]


def test_numbers_that_change_from_call_to_call():
    def function(x, count, scale):
        return x[:count] * scale + count

    fast = compile_(function)
    for size, count, scale in [(5, 2, 0.5), (6, 3, 1.5), (9, 7, -2.0)]:
        x = torch.randn(size)
        assert_close(fast(x, count, scale), function(x, count, scale))


def test_undefined_ops_use_pytorch_decompositions():
    def function(x):
        return torch.special.entr(x.abs()) + F.multi_margin_loss(x, labels)

    x, labels = torch.randn(2, 4), torch.tensor([3, 0])
    assert not rushlight._compiler.is_op_defined("aten.multi_margin_loss")
    assert_close(compile_(function)(x), function(x))


def test_nothing_falls_back_to_eager():
    fast = compile_(lambda x: torch.linalg.matrix_exp(x) + torch.special.airy_ai(x))
    with torch._dynamo.config.patch(suppress_errors=True):
        for _ in range(2):
            with pytest.raises(
                rushlight.Error, match=r"(?s)matrix_exp.*airy_ai.*rushlight compile"
            ):
                fast(torch.ones(2, 2))


def test_a_second_process_generates_no_code():
    script = (
        "import os, sys, torch\n"
        "fast = torch.compile(lambda x: (x * 3).relu(), backend='rushlight')\n"
        "import tempfile; tempfile.gettempdir(); os.environ['TMPDIR'] = sys.argv[1]\n"
        "print(fast(torch.tensor([-1.0, 2.0])).tolist())"
    )
    # Without a temporary folder the linker cannot work.
    for folder in [os.environ.get("TMPDIR", "/tmp"), "/nonexistent"]:
        assert subprocess.check_output([sys.executable, "-c", script, folder]) == b"[0.0, 6.0]\n"

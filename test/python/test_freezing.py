"""`options={"freeze": True}`."""

import copy

import opaque_ops
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rushlight


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def freeze(model):
    return torch.compile(model, backend="rushlight", options={"freeze": True})


def make_model():
    return nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(4, 3)).eval()


def test_each_module_has_a_snapshot_and_no_backward_pass():
    models, x = [make_model(), make_model()], torch.randn(4, 6)
    expected, frozen = [model(x) for model in models], [freeze(model) for model in models]
    for _ in range(2):
        assert_close([fast(x) for fast in frozen], expected)
        for model in models:
            model[0].weight.data.zero_()
    with torch.enable_grad(), pytest.raises(rushlight.Error, match="no backward pass"):
        frozen[0](x).sum().backward()


def test_all_graphs_of_a_model_see_the_first_snapshot():
    model = make_model()
    original, fast = copy.deepcopy(model), freeze(model)
    for rows in [5, 7, 1]:
        x = torch.randn(rows, 6)
        assert_close(fast(x), original(x))
        model.load_state_dict({key: value + 1 for key, value in model.state_dict().items()})


def test_compiling_again_takes_a_new_snapshot():
    model, x = make_model(), torch.randn(2, 6)
    first, expected = freeze(model), model(x)
    first(x)
    model[3].weight.data.neg_()
    assert_close((freeze(model)(x), first(x)), (model(x), expected))


def test_arguments_stay_live():
    def function(x, self_buffers_, prompt):
        return x * self_buffers_["scale"] + prompt

    fast, x = freeze(function), torch.ones(2)
    held, prompt = {"scale": torch.ones(2)}, nn.Parameter(torch.zeros(2))
    for _ in range(2):
        assert_close(fast(x, held, prompt), function(x, held, prompt))
        held["scale"].add_(1)
        prompt.sub_(5)


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.full([3], 2.0))
        self.register_buffer("last", torch.zeros(3))

    @torch.compiler.disable
    def remember_eagerly(self, x):
        self.last.copy_(x)

    def forward(self, x, how):
        if how == "compiled":
            self.last.copy_(x)
        elif how == "eager":
            self.remember_eagerly(x)
        return x * self.gain + self.last


@pytest.mark.parametrize("how", ["compiled", "eager"])
def test_a_buffer_that_the_model_writes_stays_live(how):
    eager, fast = Memory(), freeze(Memory())
    for step in [None, how, None, how, None]:
        x = torch.randn(3)
        assert_close(fast(x, step), eager(x, step))


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
def test_an_op_of_pytorch_sees_the_snapshot_too():
    model, x = Memory(), torch.ones(3)
    fast = freeze(lambda x: x * model.gain + opaque_ops.lgamma(model.gain))
    first = fast(x)
    model.gain.add_(3)
    assert_close(fast(x), first)

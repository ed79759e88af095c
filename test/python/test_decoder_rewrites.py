"""The steps around a decoder's attention store no more than they must."""

import re
from types import SimpleNamespace

import pytest
import torch
from harness import Program, check
from kernel_listing import get_forms, run_opt
from torch.export import Dim

import rushlight

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rotate(x, cosines, sines):
    first, second = x.chunk(2, -1)
    return x * cosines + torch.cat([-second, first], -1) * sines


@pytest.mark.parametrize(("width", "rotated"), [(64, 64), (48, 48), (40, 16)])
def test_a_rotary_embedding_is_one_loop(width, rotated):
    def embed(x, cosines, sines):
        return rotate(x.transpose(0, 1)[..., width - rotated :], cosines, sines)

    program = check(embed, torch.randn(5, 3, width), *torch.randn(2, 5, rotated))
    assert get_forms(program) == ["loop"]


def test_other_pairs_of_slices_keep_their_values():
    def join(x):
        low, high = x[:, :8], x[:, 8:16]
        pairs = [(high, low), (high, -low), (-high, -low), (low, high), (-x[:, 9:17], low)]
        yield from (torch.cat(pair, -1) for pair in pairs)
        yield torch.cat([x[1:, 8:16], x[:-1, :8]], -1)
        yield torch.cat([high, low])

    x = torch.randn(4, 20)
    x[0, :4], x[1, 8:12] = torch.tensor([0, -0.0, torch.inf, torch.nan]).expand(2, 4)
    check(join, x, rtol=0, atol=0)


@pytest.mark.parametrize(("queries", "keys"), [(1, 400), (2, 30), (40, 150)])
def test_a_sink_keeps_extreme_values(queries, keys):
    def attend(q, k, v, bias, sinks):
        logits = torch.cat([q @ k.mT + bias, sinks.expand(-1, queries, 1)], -1)
        return logits.softmax(-1)[..., :-1] @ v

    q, k, v = (torch.randn(9, length, 8) for length in (queries, keys, keys))
    sinks = torch.tensor([1, 200, -torch.inf, torch.inf, torch.nan, 0, -torch.inf, 0, 0])
    bias = torch.zeros(9, queries, keys)
    bias[5:7], bias[7], bias[8, :, 20] = -torch.inf, torch.finfo().min, torch.nan
    program = check(attend, q, k, v, bias, sinks.view(9, 1, 1), **CLOSE)
    assert set(get_forms(program)) == {"attention"}


@pytest.mark.parametrize("cpu", ["host", "generic"])
def test_parts_of_the_keys_keep_extreme_values(cpu):
    """Some parts see nothing, and the last is short."""

    def attend(q, k, v, bias):
        scores = q @ k.mT + bias
        return scores.softmax(-1) @ v, scores.amax(-1)

    q, k, v = (torch.randn(1, 6, length, 7) for length in (2, 700, 700))
    bias = torch.randn(1, 6, 2, 700)
    bias[0, 0, :, :500] = bias[0, 1, 0] = -torch.inf
    bias[0, 2, 0], bias[0, 2, 1, 699], bias[0, 3, :, 128:256] = torch.finfo().min, 1e30, -torch.inf
    v[0, 3, 200, 1], v[0, 4] = torch.nan, v[0, 4].abs() / 8 * torch.finfo().max
    program = Program(attend, q, k, v, bias)
    program.compare(f"--cpu={cpu}", "--threads=3", **CLOSE)
    assert get_forms(program) == ["attention"] * 2


class LastLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(4))

    def forward(self, x, angles, wanted):
        q, k, v = (each(x).view(-1, 2, 16).transpose(0, 1) for each in self.projections[:3])
        q, k = (rotate(each, angles.cos(), angles.sin()) for each in (q, k))
        places = torch.arange(x.shape[0])
        mask = torch.where(places <= places[:, None], 0.0, torch.finfo().min)
        mixed = ((q @ k.mT + mask).softmax(-1) @ v).transpose(0, 1).flatten(1)
        return (x + self.projections[3](mixed))[wanted]


@pytest.mark.parametrize(("most_wanted", "narrowed"), [(64, 2), (65, 0)])
def test_only_wanted_rows_are_computed(most_wanted, narrowed, tmp_path):
    layer, length = LastLayer().requires_grad_(False), Dim("T", max=64)
    x, angles = torch.randn(40, 32), torch.randn(40, 16)
    sizes = [{0: length}, {0: length}, {0: Dim("K", max=most_wanted)}]
    text = rushlight.export(
        layer, (x, angles, torch.arange(3)), dynamic_shapes=sizes, output_type="raw"
    )
    kernels = run_opt(SimpleNamespace(text=text), "--rushlight-pipeline=to=kernels")
    assert len(re.findall(r'launch @rushlight.matmul.* -> .*"K', kernels)) == narrowed

    (tmp_path / "layer.mlir").write_text(text)
    program = rushlight.load(tmp_path / "layer.mlir")
    for wanted in torch.tensor([39]), torch.tensor([-1, 0, 7, 7]), torch.randint(40, [50]):
        torch.testing.assert_close(program(x, angles, wanted), layer(x, angles, wanted), **CLOSE)

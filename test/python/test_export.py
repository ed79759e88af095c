"""`rushlight.compile` and `rushlight.export`."""

import contextlib
import copy
import dataclasses
import shlex
import subprocess
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import rushlight


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(9, 8), nn.GELU(), nn.Linear(8, 9))
        self.layers[2].weight = self.layers[0].weight
        self.register_buffer("shift", torch.randn(5, 9), persistent=False)

    def forward(self, ids):
        return self.layers(ids) + self.shift * torch.tensor([[0.5]])


IDS = torch.tensor([1, 8, 0, 3, 3])


def test_compile_takes_a_snapshot_and_saves_it(executable):
    model = Tied()
    expected = model(IDS)
    program = rushlight.compile(model, (IDS,))
    model.layers[0].weight.data.zero_()
    program.save("m.rush")
    assert_close(program(IDS), expected)
    assert_close(rushlight.load("m.rush")(ids=IDS.numpy()), expected.detach().numpy())
    subprocess.check_call(
        [executable, "run", "m.rush", "--input=5xi64=1 8 0 3 3", "--output=@y.npy"]
    )
    assert_close(np.load("y.npy"), expected.detach().numpy())


def test_weights_are_keyed_as_in_the_state_dict():
    model = Tied()
    rushlight.compile(model, (IDS,), weights="external").save("m.rush")
    text = rushlight.export(model, (IDS,), weights="external", externalize="w.safetensors")
    Path("m.mlir").write_text(text)
    assert sorted(load_file("w.safetensors")) == ["layers.0.weight", "layers.2.bias"]
    for path in ["m.rush", "m.mlir"]:
        for parameters in [model.state_dict(), "w.safetensors"]:
            assert_close(rushlight.load(path, parameters)(ids=IDS), model(IDS))


def test_weights_inline_and_as_arguments():
    model = nn.Sequential(nn.Linear(3, 2)).bfloat16()
    x = torch.randn(4, 3).bfloat16()
    Path("inline.mlir").write_text(rushlight.export(model, (x,)))
    Path("arguments.mlir").write_text(rushlight.export(model, (x,), weights="arguments"))
    assert_close(rushlight.load("inline.mlir")(x), model(x))
    assert_close(rushlight.load("arguments.mlir")(x, *model.parameters()), model(x))
    program = rushlight.compile(model, (x,), weights="arguments")
    assert_close(program(x, **model.state_dict()), model(x))


def test_symbolic_sizes():
    def function(x, y):
        rows = x.shape[0]
        return (x.reshape(rows * 2, -1) + y[:, None]) / rows**0.5, rows // 2

    rows = Dim("rows", max=50)
    shapes = {"x": {0: rows}, "y": {0: 2 * rows}}
    program = rushlight.compile(function, (torch.ones(3, 4), torch.ones(6)), dynamic_shapes=shapes)
    for size in [1, 2, 50]:
        x, y = torch.randn(size, 4), torch.randn(2 * size)
        assert_close(program(x, y), function(x, y))
    assert [each.sizes for each in program.inputs] == [("rows", 4), ("2*rows",)]
    assert program.outputs[0].sizes == ("2*rows", 2)
    for x, y, message in [(51, 102, "at most 50"), (3, 7, "is 7 and must be 2")]:
        with pytest.raises(rushlight.Error, match=message):
            program(torch.ones(x, 4), torch.ones(y))


def test_an_unused_input_may_be_dynamic():
    shapes, x = ({0: Dim("rows")}, None), torch.ones(2)
    program = rushlight.compile(lambda _, y: y.clone().mul_(3), (x + 1, x), dynamic_shapes=shapes)
    assert_close(program(torch.ones(7), x), x * 3)


def test_what_tracing_assumed_is_checked():
    def function(x):
        return x + 1 if x.shape[0] * x.shape[1] % 3 == 0 else x - 1

    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},)
    program = rushlight.compile(function, (torch.ones(3, 4),), dynamic_shapes=shapes)
    assert_close(program(torch.ones(2, 6)), torch.full((2, 6), 2.0))
    with pytest.raises(rushlight.Error, match=r"traced assuming|Runtime assertion"):
        program(torch.ones(2, 4))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += x
        x[1:].mul_(2)
        return self.total * x


def test_written_inputs_and_buffers():
    model = Counter()
    Path("m.mlir").write_text(rushlight.export(model, (torch.ones(3),)))
    for program in [rushlight.compile(model, (torch.ones(3),)), rushlight.load("m.mlir")]:
        eager, ours, theirs = copy.deepcopy(model), torch.arange(3.0), torch.arange(3.0)
        for _ in range(3):
            assert_close(program(ours), eager(theirs))
            assert_close(ours, theirs)
    assert_close(model.total, torch.ones(3))


def test_a_buffer_that_two_modules_write():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Counter(), Counter()
            self.second.total = self.first.total

        def forward(self, x):
            return self.second(self.first(x + 0))

    eager, x = Twice(), torch.full([3], 0.5)
    program = rushlight.compile(Twice(), (x,))
    for _ in range(3):
        assert_close(program(x), eager(x))


def test_constants_take_no_key_of_a_weight():
    model, table = nn.Module(), torch.randn(40)
    model.constant = nn.ParameterList([torch.randn(40), torch.randn(40)])
    model.forward = lambda x: (x + table) * model.constant[1] - model.constant[0] / table.flip(0)
    assert_close(rushlight.compile(model, (table * 2,))(table * 2), model(table * 2))


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast(is_inside):
    def function(x):
        with torch.autocast("cpu") if is_inside else contextlib.nullcontext():
            return torch.tensordot(x, x, 1), nn.functional.linear(x, x), x.sum()

    x = torch.randint(-3, 4, (4, 4)) * 1.001
    with torch.autocast("cpu", enabled=not is_inside):
        program, expected = rushlight.compile(function, (x,)), function(x)
    assert_close(program(x), expected)


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    rest: dict
    absent: torch.Tensor | None = None


Pair = namedtuple("Pair", ["low", "high"])


def test_containers_and_constants():
    def function(batch, scale, *, flip=False):
        x = batch["x"] + batch["more"][0] * scale
        return Scores(x.max(), {"pair": Pair(x - 1, x + 1), 3: [x.flip(0) if flip else x, None]})

    batch = {"x": torch.randn(3), "more": [torch.randn(3)]}
    expected = function(batch, 2, flip=True)
    program = rushlight.compile(function, (batch, 2), {"flip": True})
    result = program(dict(reversed(batch.items())), scale=2)
    assert type(result) is Scores and type(result.rest["pair"]) is Pair
    assert_close(vars(result), vars(expected))
    assert [each.name for each in program.inputs] == ["batch.x", "batch.more.0"]
    program.save("m.rush")
    loaded = rushlight.load("m.rush")
    assert_close(loaded(batch, 2, flip=True), {"best": expected.best, "rest": expected.rest})
    for each in [program, loaded]:
        with pytest.raises(rushlight.Error, match="scale was compiled in as 2, but is 3"):
            each(batch, 3)
        with pytest.raises(rushlight.Error, match=r"batch\.more must hold 1 item"):
            each({**batch, "more": batch["more"] * 2}, 2)


def test_one_example_may_stand_for_two_inputs():
    x = torch.ones(2)
    assert_close(rushlight.compile(lambda a, b: a - b, (x, x))(x * 3, x), x * 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_kinds_of_model():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3)
    assert_close(rushlight.compile(torch.export.export(model, (x,)))(x), model(x))
    assert_close(rushlight.compile(torch.fx.symbolic_trace(model), (x,))(x), model(x))
    assert_close(rushlight.compile(torch.jit._trace.trace(model, x), (x,))(x), model(x))
    gradient = torch.func.grad(lambda x: x.softmax(0).square().sum())
    assert_close(rushlight.compile(make_fx(gradient)(x))(x), gradient(x))
    with pytest.raises(rushlight.Error, match="but got a str"):
        rushlight.compile("model.pt", (x,))


def test_graphs_from_inside_aot_autograd():
    from functorch.compile import aot_function, make_boxed_func

    def function(x, w):
        return (x @ w).tanh().sum()

    compiled = aot_function(function, lambda *graph: make_boxed_func(rushlight.compile(*graph)))
    inputs = torch.randn(2, 3, requires_grad=True), torch.randn(3, 4, requires_grad=True)
    assert_close(*(torch.autograd.grad(each(*inputs), inputs) for each in (compiled, function)))


def test_cond():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))

    program = rushlight.compile(function, (torch.ones(3),), dynamic_shapes=({0: Dim("n")},))
    assert_close(program(torch.ones(5)), torch.ones(5).sin())
    assert_close(program(-torch.ones(2)), torch.full([2], -2.0))


def test_while_loop():
    def function(x, limit):
        start = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda _, x: x.sum() < limit, lambda n, x: (n + 1, x * 2), start)

    program = rushlight.compile(function, (torch.ones(2), torch.tensor(9.0)))
    for limit, trips in [(1.0, 0), (100.0, 6)]:
        expected = torch.tensor(trips), torch.full([2], 2.0**trips)
        assert_close(tuple(program(torch.ones(2), torch.tensor(limit))), expected)


@torch.library.custom_op("tests::first", mutates_args=())
def first(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


first.register_fake(torch.empty_like)


def test_one_error_lists_all_missing_ops(executable):
    def function(x):
        y = first(x)
        return torch.linalg.ldl_factor_ex(y).LD

    with pytest.raises(rushlight.Error) as caught:
        rushlight.compile(function, (torch.ones(2, 2),))
    message, line = str(caught.value), function.__code__.co_firstlineno
    assert f"{__file__}:{line + 1}:1: error: tests.first: this op is not supported" in message
    assert f"{__file__}:{line + 2}:1: error: aten.linalg_ldl_factor_ex: this op is not" in message
    assert "\n    y = first(x)\n" in message
    _, *arguments = shlex.split(message.splitlines()[-1])
    done = subprocess.run([executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "aten.linalg_ldl_factor_ex" in done.stderr


def test_a_fault_in_a_call_points_at_the_python():
    program = rushlight.compile(Tied(), (IDS,))
    line = Tied.forward.__code__.co_firstlineno + 1
    with pytest.raises(rushlight.Error, match=rf"test_export\.py:{line}:1: error: .*\b77\b"):
        program(torch.tensor([1, 2, 77, 3, 4]))


def test_strides_of_inputs_are_never_guessed():
    with pytest.raises(rushlight.Error, match="depends on the strides"):
        rushlight.compile(lambda x: x.as_strided([2], [3]) + 1, (torch.ones(3, 3).T,))


@pytest.mark.parametrize("function", [lambda x, n: x + torch.arange(n), lambda x, n: x * int(n)])
def test_an_int_that_tracing_has_tied_down_is_checked(function):
    x, auto = torch.ones(3), torch.export.Dim.AUTO
    program = rushlight.compile(function, (x, 3), dynamic_shapes=[{0: auto}, auto])
    assert_close(program(x, 3), function(x, 3))
    with pytest.raises(rushlight.Error, match="traced assuming"):
        program(x, 4)


def test_a_bag_whose_padding_is_the_last_row():
    def collect(table, rows):
        return torch.nn.functional.embedding_bag(rows, table, padding_idx=-1)

    inputs = torch.randn(3, 2), torch.tensor([[0, 2], [2, 2]])
    assert_close(rushlight.compile(collect, inputs)(*inputs), collect(*inputs))

"""The StableHLO of many programs verifies, and gives eager PyTorch's results in IREE and XLA."""

import re

import exported_models
import peers
import pytest
import test_control_flow as control
import torch
import torch.nn.functional as F
from harness import Program
from test_lowering import FLOWS, sample, script, seed  # noqa: F401
from test_ops import CASES
from torch import nn
from torch.testing import assert_close

import rushlight

slow = pytest.mark.slow


@pytest.fixture
def xla():
    pytest.importorskip("jax")
    import xla

    return xla


def export(program):
    """torch-mlir has the dialect, and verifies each op."""
    text = peers.export(program, "stablehlo")
    peers.pipe(text, peers.TORCH_MLIR, "-o", "/dev/null")
    assert set(re.findall(r'"(\w+)\.\w+"\(', text)) <= {"stablehlo"}
    return text


def count(text, name):
    return text.count(f'"stablehlo.{name}"')


def check_in_iree(program, **tolerances):
    text = export(program)
    results = peers.call_in_iree(peers.load_in_iree(text).main, *program.inputs)
    assert not peers.list_export_faults(program, results, **tolerances)
    return text


def check_in_xla(xla, program, **tolerances):
    try:
        results = xla.run(export(program), *program.inputs)
    except xla.NotStatic:
        pytest.skip("XLA needs sizes that follow from those of the inputs")
    assert not peers.list_export_faults(program, results, **tolerances)


def record(name):
    function, sizes, _ = CASES[name]
    return Program(function, sizes=sizes)


@pytest.mark.parametrize("name", list(sample(CASES, 24)))
def test_ops_verify(name):
    if name == "complex_numbers-static":
        with pytest.raises(AssertionError, match=r"aten\.to\.dtype: StableHLO has no complex"):
            export(record(name))
    else:
        export(record(name))


@slow
@pytest.mark.parametrize("name", [name for name in CASES if name != "complex_numbers-static"])
def test_ops_in_xla(xla, name):
    if name.startswith("bits_of_numbers"):
        pytest.skip("XLA flushes subnormal numbers to zero")
    check_in_xla(xla, record(name), **CASES[name][2])


@pytest.mark.parametrize("name", list(sample(FLOWS, 4)))
def test_control_flow_verifies(name):
    export(script(FLOWS[name], control.POSITIVE, dynamic=1))


# XLA takes no size that depends on the path of a call.
RESIZING_FLOWS = {"branches_nest", "returns_early", "loop_stops_on_data", "list_grows"}


@slow
@pytest.mark.parametrize("name", sorted(FLOWS.keys() - RESIZING_FLOWS))
def test_control_flow_in_xla(xla, name):
    for x in (control.POSITIVE, control.NEGATIVE):
        check_in_xla(xla, script(FLOWS[name], x))


def repeats(x: torch.Tensor, count: int):
    for _ in range(count):
        x = x.sin() + 1
    return x


def branches(x: torch.Tensor, limit: int):
    return x - 1 if bool(x.max() > limit) else x * 3


@slow
@pytest.mark.parametrize(("function", "name"), [(repeats, "while"), (branches, "if")])
def test_iree_runs_branches_and_loops(function, name):
    text = check_in_iree(script(function, torch.arange(24.0).view(8, 3), 3))
    assert count(text, name) == 1


@pytest.mark.parametrize("sizes", [pytest.param("static", marks=slow), "symbolic"])
def test_iree_runs_reshapes_scatters_and_sorts(sizes):
    def function(x, rows):
        x.index_add_(0, rows, x * 2)
        flat = F.pad(x.flip(0), [1, 0]).flatten().round()
        # IREE cannot sort an unknown number of elements.
        return flat.sort(stable=True) if sizes == "static" else flat

    inputs = torch.randn(5, 3), torch.tensor([3, 0, 3, 1, 3])
    text = check_in_iree(Program(function, *inputs, sizes=sizes))
    assert [count(text, name) for name in ["scatter", "reverse", "pad"]] == [1, 1, 1]
    assert count(text, "sort") == (sizes == "static")


@pytest.mark.parametrize("rank", [1, pytest.param(2, marks=slow), pytest.param(3, marks=slow)])
def test_iree_runs_whole_convolutions_and_pools(rank):
    def get(name):
        return getattr(F, f"{name}{rank}d")

    def function(x, weight):
        x = get("conv_transpose")(x, weight, stride=2, output_padding=1, groups=2)
        x = get("conv")(x, weight, padding=1, dilation=2, groups=2)
        return get("avg_pool")(x, 3, 2, 1, count_include_pad=False), get("max_pool")(x, 2, 2)

    inputs = torch.randn(2, 4, *[3] * rank), torch.randn(4, 2, *[2] * rank)
    text = check_in_iree(Program(function, *inputs), rtol=1e-4, atol=1e-3)
    assert count(text, "convolution") == count(text, "reduce_window") == 2


@slow
def test_each_call_draws_other_numbers_in_xla(xla):
    text = export(Program(lambda: torch.rand(4000)))
    (first,), (second,) = xla.run(text), xla.run(text)
    assert abs(first.mean() - 0.5) < 0.03 and abs(second.mean() - 0.5) < 0.03
    assert not torch.equal(first, second)


def export_model(name, is_dynamic):
    model = exported_models.make(name)
    shapes = model.dynamic_shapes if is_dynamic else None
    text = rushlight.export(
        model, model.make_inputs(2), dynamic_shapes=shapes, output_type="stablehlo"
    )
    convolutions = [each for each in model.modules() if isinstance(each, nn.Conv2d)]
    assert count(text, "convolution") == len(convolutions)
    assert count(text, "reduce_window") == (name == "resnet")
    assert count(text, "dot_general") == {"bert": 8, "llama": 10}.get(name, 1)
    assert ("?" in text) == is_dynamic
    return model, text


@slow
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", exported_models.MAKERS)
def test_iree_runs_models(request, name, is_dynamic):
    model, text = export_model(name, is_dynamic)
    shapes = [(2, 9), (3, 5)][: 1 + is_dynamic]
    if is_dynamic and name == "mobilenet":
        # IREE's depthwise convolutions need static sizes.
        shapes = shapes[1:]
        text = request.getfixturevalue("xla").specialize(text, model.make_inputs(*shapes[0]))
    main = peers.load_in_iree(text).main
    for sizes in shapes:
        inputs = model.make_inputs(*sizes)
        assert_close(peers.call_in_iree(main, *inputs)[0], model(*inputs), rtol=1e-4, atol=1e-4)


@slow
@pytest.mark.parametrize("name", exported_models.MAKERS)
def test_xla_runs_models_and_checks_sizes(xla, name):
    model, text = export_model(name, is_dynamic=True)
    inputs = model.make_inputs(3, 5)
    assert_close(xla.run(text, *inputs)[0], model(*inputs), rtol=1e-4, atol=1e-4)
    with pytest.raises(Exception, match="dimension 0 of input 0 must be"):
        xla.run(text, *model.make_inputs(17))

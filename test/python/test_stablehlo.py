"""The StableHLO of many programs verifies, and gives eager PyTorch's results in IREE and XLA."""

import re

import peers
import pytest
import test_control_flow as control
import tiny_models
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


def record(name):
    function, sizes, _ = CASES[name]
    return Program(function, sizes=sizes)


@pytest.mark.parametrize("name", list(sample(CASES, 24)))
def test_ops_verify(name):
    export(record(name))


@slow
@pytest.mark.parametrize("name", CASES)
def test_ops_in_xla(xla, name):
    program = record(name)
    results = xla.run(export(program), *program.inputs)
    assert not peers.list_export_faults(program, results, **CASES[name][2])


@pytest.mark.parametrize("name", list(sample(FLOWS, 4)))
def test_control_flow_verifies(name):
    export(script(FLOWS[name], control.POSITIVE, dynamic=1))


def export_model(name, is_dynamic):
    model = tiny_models.make(name)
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
@pytest.mark.parametrize("name", tiny_models.MAKERS)
def test_iree_runs_models(name, is_dynamic):
    model, text = export_model(name, is_dynamic)
    main = peers.load_in_iree(text).main
    for sizes in [(2, 9), (3, 5)][: 1 + is_dynamic]:
        inputs = model.make_inputs(*sizes)
        assert_close(peers.call_in_iree(main, *inputs)[0], model(*inputs), rtol=1e-4, atol=1e-4)


@slow
@pytest.mark.parametrize("name", tiny_models.MAKERS)
def test_xla_runs_models_and_checks_sizes(xla, name):
    model, text = export_model(name, is_dynamic=True)
    inputs = model.make_inputs(3, 5)
    assert_close(xla.run(text, *inputs)[0], model(*inputs), rtol=1e-4, atol=1e-4)
    with pytest.raises(Exception, match="dimension 0 of input 0 must be"):
        xla.run(text, *model.make_inputs(17))

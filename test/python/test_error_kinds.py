"""What code may go by in an error, and how the command labels one."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import rushlight as package

PROGRAM = """\
!floats = !torch.vtensor<[?],f32>
!ints = !torch.vtensor<[?],si64>
func.func @look_up(%x: !floats, %ids: !ints) -> !floats {
  %zero = torch.constant.int 0
  %0 = torch.aten.index_select %x, %zero, %ids : !floats, !torch.int, !ints -> !floats
  return %0 : !floats
}
func.func @multiply(%x: !torch.tensor<[?],f32>, %y: !floats) {
  %0 = torch.aten.mul_.Tensor %x, %y : !torch.tensor<[?],f32>, !floats -> !torch.tensor
  return
}
func.func private @untyped(%x: !torch.tensor) -> !torch.tensor {
  return %x : !torch.tensor
}
func.func private @undefined(%x: !floats) -> !floats {
  %0 = torch.operator "torch.mine.first"(%x) : (!floats) -> !floats
  %1 = torch.operator "torch.mine.second"(%0) : (!floats) -> !floats
  return %1 : !floats
}
func.func private @outer(%x: !floats) -> !torch.vtensor {
  %0 = torch.aten.outer %x, %x : !floats, !floats -> !torch.vtensor
  return %0 : !torch.vtensor
}
"""
X = np.float32([1, 2, 3])


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.mlir").write_text(PROGRAM)
    return package.load("p.mlir")


@pytest.mark.parametrize(
    ("kind", "action"),
    [
        ("usage", lambda p: p.look_up(X)),
        ("usage", lambda p: p.look_up(X, [0])),
        ("unknown_function", lambda p: p["absent"]),
        ("no_default_function", lambda p: p(X)),
        ("untyped_input", lambda p: p.untyped.inputs),
        ("aliased_arguments", lambda p: p.multiply(X[1:], X[:2])),
        ("unsupported", lambda p: p.undefined),
        ("fault", lambda p: p.look_up(X, np.int64([3]))),
        ("out_of_memory", lambda p: p.outer(np.zeros(1_000_000, np.float32))),
        ("other", lambda p: p.look_up(X, X)),
    ],
)
def test_an_error_has_its_kind(program, kind, action):
    with pytest.raises(package.Error) as caught:
        action(program)
    assert caught.value.kind == kind


def test_the_compilers_errors_are_listed_and_survive_a_pickle(program):
    with pytest.raises(package.Error) as caught:
        program["undefined"]
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, str(error)) == ("unsupported", str(caught.value))
    assert [(each.file, each.line, each.message.split(":")[0]) for each in error.diagnostics] == [
        ("p.mlir", 16, "mine.first"),
        ("p.mlir", 17, "mine.second"),
    ]


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (["--function=undefined"], "p.mlir:16:8: error: mine.first"),
        (["--function=look_up", "--input=1xf32", "--input=1xi64=7"], "p.mlir:5:8: error: "),
        (["--function=look_up"], "rushlight: error: 'look_up' lacks 2 inputs"),
        (["--parameters=a: error: b"], "rushlight: error: cannot read a: error: b"),
    ],
)
def test_the_command_labels_each_error_once(rushlight, flags, start):
    Path("p.mlir").write_text(PROGRAM)
    assert rushlight("run", "p.mlir", *flags, status=1).stderr.startswith(start)
